//! Plugins: whatever one does, it harms neither the application nor its own next call.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use lockgate::wasmtime::component::{HasSelf, Val};
use lockgate::{
    CallError, CancelToken, LoadError, Output, Plugin, PluginBuilder, Policy, PolicyBuilder,
    RunRule, Runtime, wasmtime,
};
use lockgate_tests::processes::{sleepers, unique_seconds};
use lockgate_tests::{Dir, Running, eventually, guest_path, runtime, target_dir};

wasmtime::component::bindgen!({ path: "guests/wit/unruly.wit" });

mod yielding {
    use lockgate::wasmtime;
    wasmtime::component::bindgen!({ path: "guests/wit/unruly.wit", exports: { default: async } });
}

const BRIEF: Duration = Duration::from_millis(30);

/// What the plugin has told the application.
#[derive(Clone, Default)]
pub struct Notes(pub Arc<Mutex<Vec<String>>>);

impl UnrulyImports for Notes {
    fn note(&mut self, text: String) -> u32 {
        assert_ne!(text, "panic", "the application's own function panics");
        let mut notes = self.0.lock().unwrap();
        notes.push(text);
        notes.len() as u32
    }
}

pub fn builder(grants: PolicyBuilder) -> PluginBuilder<Unruly, Notes> {
    let notes = Notes::default();
    Plugin::builder_with_state(runtime(), &grants.build().unwrap(), move || notes.clone())
        .link(|linker| Unruly::add_to_linker::<_, HasSelf<_>>(linker, |data| data.state_mut()))
        .bindings(|store, instance| Unruly::new(store, instance))
}

pub fn unruly(grants: PolicyBuilder) -> Plugin<Unruly, Notes> {
    builder(grants).load(guest_path("unruly")).unwrap()
}

pub fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

pub fn perform(
    plugin: &mut Plugin<Unruly, Notes>,
    line: &str,
) -> Result<Result<String, String>, CallError> {
    plugin.call(|unruly, store| unruly.call_perform(store, &words(line)))
}

fn count(plugin: &mut Plugin<Unruly, Notes>) -> u32 {
    plugin.call(|unruly, store| unruly.call_count(store)).unwrap()
}

#[test]
fn the_example_lints_what_it_may_read() {
    let dir = Dir::new();
    dir.file("a", "fine\ntrailing \n").file("../secret", "trailing \n");
    let mut command = dir.program(target_dir().join("release/examples/lint"));
    let printed =
        Running::start(command.arg(guest_path("linter")).args(["a", "../secret"])).finish().ok();
    assert!(printed.starts_with("a: Ok(Ok([Finding { line: 2, message: \"trailing"), "{printed}");
    assert!(printed.contains("../secret: Ok(Err("), "{printed}");
}

#[test]
fn each_failure_is_typed_and_ends_the_instance_and_its_children() {
    let dir = Dir::new();
    let file = dir.file("a", "").path("a").display().to_string();
    let grants = Policy::builder().read(dir.path("")).run(RunRule::new("sleep"));
    let mut plugin = unruly(grants.limits(|it| (it.memory, it.handles) = (64 << 20, 100)));
    let failures = [
        ("panic", "Trapped(", None),
        ("exit", "Exited(1)", None),
        ("allocate 1024", "OutOfMemory(", None),
        (&format!("leak {file}"), "Trapped(", None),
        ("spin", "TimedOut", Some(BRIEF)),
        ("sleep 3600000", "TimedOut", Some(BRIEF)),
        ("wait", "TimedOut", Some(BRIEF)),
        ("run sleep 3600", "TimedOut", Some(BRIEF)),
    ];
    for (turn, (line, expected, timeout)) in (1..).zip(failures) {
        let seconds = unique_seconds();
        assert!(plugin.is_fresh());
        assert_eq!(perform(&mut plugin, &format!("start sleep {seconds}")), Ok(Ok(String::new())));
        assert_eq!(perform(&mut plugin, "allocate 32"), Ok(Ok(String::new())));
        assert_eq!([count(&mut plugin), count(&mut plugin)], [1, 2]);
        eventually("the child runs", || sleepers(&seconds) == 1);
        assert_eq!((plugin.is_fresh(), plugin.instances()), (false, turn));

        let call = plugin.next_call().timeout(timeout.unwrap_or(Duration::MAX));
        let error =
            call.call(|unruly, store| unruly.call_perform(store, &words(line))).unwrap_err();
        assert!(format!("{error:?}").starts_with(expected), "{line}: {error}");
        assert_eq!(sleepers(&seconds), 0, "{line}");
    }
}

#[test]
fn the_policys_timeout_is_for_each_call() {
    let timeout = Duration::from_secs(2);
    let mut plugin = unruly(Policy::builder().limits(move |it| it.timeout = Some(timeout)));
    assert_eq!(count(&mut plugin), 1);
    thread::sleep(timeout + BRIEF);
    assert_eq!(count(&mut plugin), 2);
    assert_eq!(perform(&mut plugin, "sleep 3600000"), Err(CallError::TimedOut));
}

#[test]
fn a_token_cancels_its_own_call_alone() {
    let mut plugin = unruly(Policy::builder());
    let (used, token) = (CancelToken::new(), CancelToken::new());
    plugin.next_call().cancel_token(&used).timeout(Duration::MAX).invoke("nothing", &[]).unwrap();
    used.cancel();
    assert_eq!(perform(&mut plugin, "sleep 50"), Ok(Ok(String::new())));
    let spun = plugin.next_call().cancel_token(&token).call(|unruly, store| {
        token.cancel();
        unruly.call_perform(store, &words("spin"))
    });
    assert_eq!(spun, Err(CallError::Cancelled));
    assert_eq!((count(&mut plugin), plugin.instances()), (1, 2));
}

#[test]
fn host_functions_get_the_applications_state() {
    let mut plugin = unruly(Policy::builder());
    assert_eq!(perform(&mut plugin, "note a"), Ok(Ok("1".into())));
    let panicking = std::panic::AssertUnwindSafe(|| perform(&mut plugin, "note panic"));
    assert!(std::panic::catch_unwind(panicking).is_err() && plugin.is_fresh());
    assert_eq!(perform(&mut plugin, "note b"), Ok(Ok("2".into())));
    let notes = plugin.call(|_, store| Ok(store.data().state().clone())).unwrap();
    assert_eq!(*notes.0.lock().unwrap(), ["a", "b"]);
}

#[test]
fn exports_can_be_called_by_name() {
    let mut plugin = unruly(Policy::builder());
    assert_eq!(plugin.invoke("nothing", &[]), Ok(None));
    for name in ["double", "test:plugins/tools.double"] {
        assert_eq!(plugin.invoke(name, &[Val::U32(21)]), Ok(Some(Val::U32(42))));
    }
    for (name, says) in [("triple", "no function triple; it has"), ("double", "takes 1 arguments")]
    {
        let error = plugin.invoke(name, &[]).unwrap_err();
        assert!(matches!(&error, CallError::Invalid(cause) if cause.contains(says)), "{error}");
    }
    assert_eq!((plugin.is_fresh(), plugin.instances()), (false, 1));
}

#[test]
fn an_argument_of_the_wrong_type_is_invalid_and_the_instance_lives_on() {
    let component = r#"(component
        (core module $m (func (export "f") (param i32 i32 i32 i32 i32 i32 i32 i32 i32)))
        (core instance $i (instantiate $m))
        (type $e (enum "a")) (export $enum "e" (type $e))
        (type $f (flags "a")) (export $flags "g" (type $f))
        (type $v (variant (case "a" u8))) (export $variant "v" (type $v))
        (type $r (record (field "a" u8))) (export $record "r" (type $r))
        (func (export "f") (param "e" $enum) (param "f" $flags) (param "v" $variant)
            (param "r" $record) (param "t" (tuple u8)) (param "o" (option u8)) (param "x" (result))
            (canon lift (core func $i "f"))))"#;
    let (nothing, wasm) = (Policy::builder().build().unwrap(), wat::parse_str(component).unwrap());
    let mut plugin = Plugin::builder(runtime(), &nothing).load_bytes("p", &wasm).unwrap();
    let args = |name: &str, value: Val, payload| {
        [
            Val::Enum(name.into()),
            Val::Flags(vec![name.into()]),
            Val::Variant("a".into(), Some(value.clone().into())),
            Val::Record(vec![(name.into(), Val::U8(1))]),
            Val::Tuple(vec![value.clone()]),
            Val::Option(Some(value.into())),
            Val::Result(Ok(payload)),
        ]
    };
    let right = args("a", Val::U8(1), None);
    for (index, wrong) in args("b", Val::S8(1), Some(Val::U8(1).into())).into_iter().enumerate() {
        let mut mixed = right.clone();
        mixed[index] = wrong;
        assert!(matches!(plugin.invoke("f", &mixed), Err(CallError::Invalid(_))), "{mixed:?}");
        assert_eq!((plugin.invoke("f", &right), plugin.instances()), (Ok(None), 1));
    }

    let mut plugin = unruly(Policy::builder());
    assert_eq!(count(&mut plugin), 1);
    let error = plugin.invoke("perform", &[Val::List(vec![Val::U32(1)])]).unwrap_err();
    assert!(error.to_string().ends_with("the argument words of perform has the wrong type"));
    assert_eq!(count(&mut plugin), 2);
}

#[test]
fn a_mapped_file_that_changes_fails_the_next_call() {
    let dir = Dir::new();
    let data = dir.file("data", lockgate_tests::pattern(0, 1 << 20)).path("data");
    let mut plugin = unruly(Policy::builder().map(&data));
    assert_eq!(perform(&mut plugin, &format!("map {}", data.display())), Ok(Ok(String::new())));
    dir.file("data", "");
    let error = plugin.invoke("nothing", &[]).unwrap_err();
    assert!(error.to_string().contains("truncated while it was mapped"), "{error}");
    assert_eq!(count(&mut plugin), 1);
}

#[test]
fn what_cannot_be_a_plugin_says_why() {
    let dir = Dir::new();
    let nothing = Policy::builder().build().unwrap();
    let error = Plugin::builder(runtime(), &nothing).load(guest_path("unruly")).unwrap_err();
    assert!(
        error.to_string().contains("it imports note, which this host does not provide"),
        "{error}"
    );
    let module =
        Plugin::builder(runtime(), &nothing).load_bytes("m", &wat::parse_str("(module)").unwrap());
    assert!(matches!(module, Err(LoadError::CoreModule)));
    let mut other_world = builder(Policy::builder()).load(guest_path("hello")).unwrap();
    assert!(matches!(perform(&mut other_world, "exit"), Err(CallError::NotStarted(_))));

    let own_cache = Runtime::with_cache_dir(Some(&dir.path("cache"))).unwrap();
    let writes_it = Policy::builder().write(dir.path("")).build().unwrap();
    let error = Plugin::builder(&own_cache, &writes_it).load(guest_path("hello")).unwrap_err();
    assert!(error.to_string().contains("covers the code cache"), "{error}");
}

#[test]
fn a_pool_lends_each_plugin_to_one_thread_at_a_time() {
    let pool = unruly(Policy::builder()).into_pool(3);
    let all_have_one = Barrier::new(3);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut plugin = pool.get();
                all_have_one.wait();
                assert!(perform(&mut plugin, "panic").is_err());
            });
        }
    });
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..100).for_each(|_| _ = count(&mut pool.get())));
        }
    });
    let mut all = [(); 3].map(|()| pool.get());
    assert_eq!(all.iter_mut().map(|plugin| count(plugin) - 1).sum::<u32>(), 800);
}

#[test]
fn async_calls_share_one_thread_and_a_dropped_call_ends_its_instance() {
    let plugin = builder(Policy::builder())
        .bindings(|store, instance| yielding::Unruly::new(store, instance))
        .async_calls();
    let pool = plugin.load(guest_path("unruly")).unwrap().into_pool(2);
    assert!(matches!(pool.get().invoke("nothing", &[]), Err(CallError::Invalid(_))));
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for line in ["spin", "sleep 3600000", "wait"] {
        let (token, lender) = (CancelToken::new(), pool.clone());
        let own_token = token.clone();
        let stuck = executor.spawn(async move {
            let mut plugin = lender.get_async().await;
            let call = plugin.next_call().cancel_token(&own_token);
            call.call_async(async |unruly, store| unruly.call_perform(store, &words(line)).await)
                .await
        });
        executor.block_on(async {
            tokio::time::sleep(BRIEF).await;
            let mut other = pool.get_async().await;
            assert_eq!(other.invoke_async("double", &[Val::U32(2)]).await, Ok(Some(Val::U32(4))));
            token.cancel();
            assert_eq!(stuck.await.unwrap(), Err(CallError::Cancelled));

            let call =
                other.call_async(async |it, store| it.call_perform(store, &words(line)).await);
            assert!(tokio::time::timeout(BRIEF, call).await.is_err());
            assert!(other.is_fresh());
        });
    }
}

#[test]
fn an_async_plugin_that_computes_lets_timers_fire_at_its_next_yield() {
    let plugin = builder(Policy::builder()).bindings(|_, instance| Ok(*instance)).async_calls();
    let mut plugin = plugin.load(guest_path("unruly")).unwrap();
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let late_polls = executor.spawn(async move {
        let args = [Val::List(vec![Val::String("spin".into())])];
        let mut call = std::pin::pin!(plugin.invoke_async("perform", &args));
        let (deadline, mut late_polls) = (tokio::time::Instant::now() + BRIEF, 0);
        let counted = std::future::poll_fn(|cx| {
            late_polls += u32::from(tokio::time::Instant::now() > deadline);
            call.as_mut().poll(cx)
        });
        assert!(tokio::time::timeout_at(deadline, counted).await.is_err());
        late_polls
    });
    assert!(executor.block_on(late_polls).unwrap() <= 3);
}

#[test]
fn a_capture_that_overflowed_works_again_once_it_is_taken() {
    let captured = Output::capture(5);
    let mut plugin =
        builder(Policy::builder()).stderr(&captured).load(guest_path("unruly")).unwrap();
    assert!(perform(&mut plugin, "print overflowing").unwrap().is_err());
    assert_eq!(captured.take(), b"overf");
    plugin.reset();
    assert_eq!(perform(&mut plugin, "print fits"), Ok(Ok(String::new())));
    assert_eq!(captured.take(), b"fits");

    let shell = builder(Policy::builder().run(RunRule::new("sh"))).stderr(&captured);
    let mut plugin = shell.load(guest_path("unruly")).unwrap();
    for (text, kept) in [("overflowing", "overf"), ("fits", "fits\n")] {
        let words = ["start", "sh", "-c", &format!("echo {text} >&2")].map(String::from);
        plugin.call(|unruly, store| unruly.call_perform(store, &words)).unwrap().unwrap();
        eventually("the child's text arrives", || captured.take() == kept.as_bytes());
    }
}

#[test]
fn a_blocking_call_works_inside_an_async_task() {
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    executor.block_on(async {
        let mut plugin = unruly(Policy::builder().run(RunRule::new("echo")));
        assert_eq!(perform(&mut plugin, "sleep 5"), Ok(Ok(String::new())));
        assert_eq!(perform(&mut plugin, "run echo hi"), Ok(Ok("hi\n".into())));
    });
}

#[test]
fn invoke_calls_an_export_under_the_usual_flags() {
    let dir = Dir::new();
    dir.file("a.txt", "one\ntwo \n");
    let count_lines = "--invoke 'count-lines(\"a.txt\")' @plugin";
    let granted = format!("run --allow-read a.txt --allow-run 'wc -l' {count_lines}");
    assert_eq!(dir.lockgate(&granted).ok(), "ok([\"2\"])\n");
    assert!(
        dir.lockgate(&format!("run {count_lines}"))
            .ends(0, "denied read")
            .text()
            .starts_with("err(")
    );
    let linted = dir.lockgate("run --allow-read . --invoke 'lint(\"a.txt\")' @linter").ok();
    assert_eq!(linted, "ok([{line: 2, message: \"trailing whitespace\"}])\n");
    for (call, says) in [
        ("lint", "cannot read the call"),
        ("lint(1)", "the arguments do not fit"),
        ("tidy()", "no function tidy; it has lint"),
    ] {
        dir.lockgate(&format!("run --invoke '{call}' @linter")).ends(125, says);
    }
    dir.lockgate("run @linter").ends(125, "call one of its exports with --invoke");

    let module = r#"(module (func (export "add_one") (param i32) (result i32)
        (i32.add (local.get 0) (i32.const 1))))"#;
    dir.file("module.wasm", wat::parse_str(module).unwrap());
    assert_eq!(dir.lockgate("run --invoke 'add_one(41)' module.wasm").ok(), "42\n");
}

#[test]
fn a_call_fails_if_the_end_of_its_child_cannot_be_recorded() {
    let plugin = builder(Policy::builder().run(RunRule::new("echo"))).audit(|event| {
        let is_lost = event.to_json().contains(r#""child-end","request":["run","echo","lost"]"#);
        if is_lost { Err(std::io::Error::other("no room")) } else { Ok(()) }
    });
    let mut plugin = plugin.load(guest_path("unruly")).unwrap();
    let failure = perform(&mut plugin, "run echo lost").unwrap_err().to_string();
    assert!(failure.ends_with("cannot record a child's end: no room"), "{failure}");
    assert_eq!(perform(&mut plugin, "run echo -n kept"), Ok(Ok("kept".into())));
}
