//! Matrix products in the host, and the SDK's features for code that comes from elsewhere.

use std::fs::File;
use std::time::Duration;

use lockgate::wasmtime::component::Val;
use lockgate::{CallError, Plugin, Policy};
use lockgate_tests::{Dir, guest_path, installed, runtime};

#[test]
fn a_product_is_exact_in_any_layout_and_at_any_address() {
    for scenario in ["any_layout", "many_tiles", "unread"] {
        Dir::new().lockgate(&format!("run @matrices {scenario}")).ok();
    }
}

#[test]
fn a_product_that_strays_or_overlaps_is_refused() {
    for scenario in ["refused", "copied"] {
        Dir::new().lockgate(&format!("run @matrices {scenario}")).ok();
    }
}

#[test]
fn mapped_weights_are_multiplied_and_their_truncation_fails_only_the_worker() {
    for offset in [0, 8285] {
        let dir = Dir::new();
        let bytes = [vec![0; offset], 2f32.to_le_bytes().repeat(600 * 600)].concat();
        dir.file("weights", &bytes);
        let line = format!("run --allow-map weights @matrices mapped weights {offset}");
        assert_eq!(dir.lockgate(&line).ok(), "720000\npaused\n".repeat(2));
        assert!(std::fs::read(dir.path("weights")).unwrap() == bytes);

        let mut host = dir.start(&line);
        assert_eq!(host.paused(), "720000\n");
        File::options().write(true).open(dir.path("weights")).unwrap().set_len(0).unwrap();
        host.finish().ends(134, "truncated");
    }
}

#[test]
fn a_deadline_ends_a_product_of_any_size_which_takes_little_memory() {
    let dir = Dir::new();
    dir.lockgate("run --timeout 1s @matrices endless").ends(124, "timed out");

    let mut host = dir.start("run @matrices endless");
    host.paused();
    host.take_peak_memory();
    let before = host.take_peak_memory();
    host.resume();
    lockgate_tests::eventually("it multiplies", || host.take_peak_memory() > before + (2 << 20));
    std::thread::sleep(Duration::from_millis(200));
    assert!(host.take_peak_memory() < before + (32 << 20));
}

#[test]
fn a_plugins_product_meets_its_deadline_and_lets_other_tasks_run() {
    let (policy, brief) = (Policy::builder().build().unwrap(), Duration::from_millis(50));
    let builder = || {
        Plugin::builder(runtime(), &policy)
            .link(|linker| linker.root().func_wrap("note", |_, (_,): (String,)| Ok((0u32,))))
    };
    let multiply = |depth: u32| {
        [Val::List(["multiply", &depth.to_string()].map(|it| Val::String(it.into())).into())]
    };
    let sum = |text: &str| Ok(Some(Val::Result(Ok(Some(Val::String(text.into()).into())))));
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    executor.block_on(async {
        let mut plugin = builder().load(guest_path("unruly")).unwrap();
        assert_eq!(plugin.invoke("perform", &multiply(2000)), sum("2000"));
        let late = plugin.next_call().timeout(brief).invoke("perform", &multiply(u32::MAX));
        assert_eq!(late, Err(CallError::TimedOut));

        let mut plugin = builder().async_calls().load(guest_path("unruly")).unwrap();
        assert_eq!(plugin.invoke_async("perform", &multiply(2000)).await, sum("2000"));
        // The timer is on the same thread, so it fires only if the product gives way.
        let endless = multiply(u32::MAX);
        assert!(
            tokio::time::timeout(brief, plugin.invoke_async("perform", &endless)).await.is_err()
        );
        assert_eq!(plugin.invoke_async("perform", &multiply(3)).await, sum("3"));
    });
}

#[test]
fn a_product_runs_no_program_where_sysfs_is_hidden() {
    let dir = Dir::new();
    let hide = "unshare --map-root-user --mount bash -c";
    if !installed(&["unshare"]) {
        return;
    }
    dir.script("bin/lscpu", "#!/bin/sh\necho > \"${0%/*}/ran\"\nexit 1\n");
    let command = dir.command("run @matrices many_tiles");
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let lockgate = shell_words::join(words.map(|word| word.to_str().unwrap()));
    let without_sysfs = |line: &str| {
        let line = format!("mount -t tmpfs none /sys && PATH=$PWD/bin:$PATH {line}");
        dir.bash(&format!("{hide} {}", shell_words::quote(&line)))
    };
    without_sysfs(&lockgate).ok();
    assert!(!dir.path("bin/ran").exists());
    without_sysfs("lscpu").ends(1, "");
    assert!(dir.path("bin/ran").exists());
}

#[test]
fn ndarray_multiplies_in_the_host_by_linking_alone() {
    let dir = Dir::new();
    assert!(dir.lockgate("inspect @ported").ok().contains("lockgate:sys/matrix"));
    dir.lockgate("run @ported ndarray_dot").ok();
    dir.lockgate("run @ported cblas_edges").ok();
}

#[test]
fn map_reduce_gives_every_worker_the_result_of_a_plain_loop() {
    for workers in [1, 2, 5] {
        Dir::new().lockgate(&format!("run -w {workers} @ported map_reduce")).ok();
    }
}
