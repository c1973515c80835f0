//! Each file call is audited, offered for approval, and printed if it is denied.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::p2::bindings::{self, sync};
use lockgate::wasmtime_wasi::{self, WasiCtx};
use lockgate::{Approval, AuditEventKind, LockgateCtx, Outcome, Output, Policy, Request, Run};
use lockgate_tests::{Dir, OwnData, guest, guest_path};

use super::{GUESTS, results};

#[test]
fn each_operation_is_in_the_audit_log() {
    for guest in GUESTS {
        let dir = Dir::new();
        dir.file("in/a", "a").file(".env", "secret");
        let operations = "read in/a then write in/b x then rename in/b in/c then link in/c in/d \
            then remove in/d then list in then read .env";
        results(&dir, guest, "--allow-write in --audit log", operations);
        let log = dir.read("log");
        let lines =
            log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let seen = Vec::from_iter(lines.map(|line| {
            let path = line["path"].as_str().unwrap().strip_prefix(dir.path("").to_str().unwrap());
            format!("{} {} {} {}", line["verdict"], line["op"], line["request"][0], path.unwrap())
                .replace('"', "")
        }));
        let wanted = [
            "allow open read in/a",
            "allow create write in/b",
            "allow rename write in/b",
            "allow rename write in/c",
            "allow link write in/c",
            "allow link write in/d",
            "allow remove write in/d",
            "allow open list in",
            "allow list list in",
            "deny open read .env",
        ];
        assert_eq!(seen, wanted, "{guest}");
    }
}

#[test]
fn each_distinct_denial_is_printed_once_with_a_flag_that_lifts_it() {
    let dir = Dir::new();
    dir.file("in/a", "").file("secret", "").folder("folder");
    for (attempt, flag) in [
        ("read secret", "--allow-read secret"),
        ("stat secret", "--allow-read secret"),
        ("list folder", "--allow-list folder"),
        ("write in/a x", "--allow-write in/a"),
        ("write folder/new x", "--allow-write folder"),
        ("read /etc/passwd", "--allow-read /etc/passwd"),
    ] {
        for grant in ["in", "$PWD/in"] {
            let line = |flag| {
                format!("lockgate run --allow-read {grant} {flag} @files {attempt} then {attempt}")
            };
            let denied = dir.bash(&line("")).stderr;
            assert!(
                denied.ends_with(&format!("grant it with {flag}\n")) && denied.lines().count() == 1,
                "{denied}"
            );
            assert_eq!(dir.bash(&line(flag)).stderr, "");
            dir.bash("rm -f folder/new").ok();
        }
    }
    dir.lockgate("run --allow-read . @files read /etc/passwd").ends(0, "--allow-read /etc/passwd");
    dir.lockgate("run @files read secret").ends(0, "--allow-read secret");
}

#[test]
fn a_probe_is_not_printed_and_the_guest_cannot_tell_what_exists() {
    for guest in GUESTS {
        let dir = Dir::new();
        dir.folder("in").link("in/link", "../x/f");
        let looks = "read x/f then stat x/f then list x then read in/link then read in/../x/f then read x/../in \
            then readlink x/f then remove x/f then read $PWD/x/f";
        let line = format!("lockgate run --allow-write in {guest} {looks}");
        let while_absent = dir.bash(&line);
        assert_eq!(while_absent.stderr, "");
        let changes = "write x/f y then mkdirs x then rename in/link x/f";
        let changes_while_absent = results(&dir, guest, "--allow-write in", changes);

        let while_present = dir.file("x/f", "").bash(&line);
        assert_eq!(while_present.ends(0, "denied read x/f").text(), while_absent.ok());
        assert_eq!(results(&dir, guest, "--allow-write in", changes), changes_while_absent);
    }
}

/// Runs `args` with `answer` as the approval hook. Returns stdout, and what the hook was asked.
fn approving(
    name: &str,
    policy: &Policy,
    args: &str,
    answer: impl Fn(&Request) -> Approval + Send + Sync + 'static,
) -> (String, Vec<Request>) {
    let (stdout, asked) = (Output::capture(1000), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    let run = Run::new(&guest(name), policy).args(args.split(' ')).stdout(&stdout);
    let run = run.approve_with(move |request| {
        let approval = answer(&request);
        log.lock().unwrap().push(request);
        async { approval }
    });
    assert!(run.run().unwrap().success());
    (String::from_utf8(stdout.take()).unwrap(), asked.lock().unwrap().clone())
}

#[test]
fn the_hook_is_shown_real_paths_and_cannot_lift_an_exclusion() {
    let dir = Dir::new();
    dir.file("x", "x").file("y", "y").file(".env", "secret").folder("out").link("out/link", "../y");
    let [x, y, env, out] =
        ["x", "y", ".env", "out"].map(|name| dir.path(name).display().to_string());
    let policy = Policy::builder().read(&out).deny_read(&env).build().unwrap();
    let only_x = |request: &Request| request.to_string().ends_with("/x").into();
    for name in ["files", "files_p1"] {
        let args = format!(
            "read {x} then read {out}/link then read {env} then read {x}-missing then read {x}"
        );
        let (stdout, asked) = approving(name, &policy, &args, only_x);
        assert_eq!(stdout, "x\nPermissionDenied\nNotFound\nNotFound\nx\n");
        assert_eq!(asked, [Request::Read(x.clone()), Request::Read(y.clone())]);
    }
    let writing = Policy::builder().write(&out).build().unwrap();
    let args = format!(
        "link {x} {out}/x then rename {} {out}/moved",
        dir.folder("tree").path("tree").display()
    );
    assert_eq!(
        approving("files", &writing, &args, |_| Approval::Allow),
        ("NotFound\nNotFound\n".into(), vec![])
    );
    let args = format!("try load {out}-not/missing/../../x");
    assert_eq!(approving("probe", &policy, &args, only_x).1, [Request::Read(x)]);
}

#[test]
fn an_approval_can_attach_grants_once_or_for_good() {
    let dir = Dir::new();
    let file = dir.file("b.py", "text\n").path("b.py").display().to_string();
    let (nothing, extra) =
        (Policy::builder().build().unwrap(), Policy::builder().read(&file).build().unwrap());
    let args = format!("try run cat {file} then try run head {file} then try run cat {file}");
    let count = |first: Approval| {
        let first = Mutex::new(Some(first));
        let answer = move |_: &Request| first.lock().unwrap().take().unwrap_or(Approval::Allow);
        let (stdout, asked) = approving("probe", &nothing, &args, answer);
        (stdout.matches("text\n").count(), asked.len())
    };
    assert_eq!(count(Approval::Allow), (0, 2));
    assert_eq!(count(Approval::Once(extra.clone())), (1, 3));
    assert_eq!(count(Approval::Always(extra)), (3, 2));

    let mapping = Policy::builder().map(&file).build().unwrap();
    let writing = Policy::builder().write(dir.path("")).build().unwrap();
    let answer = move |_: &Request| Approval::Always(writing.clone());
    let args = format!("write {file}.new x");
    assert_eq!(approving("files", &mapping, &args, answer.clone()).0, "NotFound\n");
    assert_eq!(approving("files", &nothing, &args, answer).0, "ok\n");
}

#[test]
fn a_question_that_is_cancelled_is_audited() {
    let (cancel, reasons) = (lockgate::CancelToken::new(), Arc::new(Mutex::new(Vec::new())));
    let (token, log) = (cancel.clone(), reasons.clone());
    let policy = Policy::builder().limits(|it| it.timeout = Some(Duration::from_secs(180))).build();
    let run = Run::new(&guest("files"), &policy.unwrap())
        .args(["read", "/etc/passwd"])
        .cancel_token(&cancel);
    let run = run.approve(move |_| {
        token.cancel();
        std::future::pending()
    });
    let run = run.audit(move |event| {
        if let AuditEventKind::Decision { decision, .. } = &event.kind {
            log.lock().unwrap().extend(decision.reason.clone());
        }
        Ok(())
    });
    assert_eq!(run.run().unwrap().outcome, Outcome::Cancelled);
    assert_eq!(*reasons.lock().unwrap(), ["the approval was cancelled before it was answered"]);
}

#[test]
fn a_store_of_ones_own_gets_the_gate_with_one_call() {
    let dir = Dir::new();
    dir.file("in/a", "a").file("project/b", "b").file("project/.env", "secret");
    let policy = Policy::builder().dir(dir.path("in"), "/in").dir(dir.path("project"), "/p");
    let policy = policy.deny_read(dir.path("project/.env")).build().unwrap();
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("files")).unwrap();
    let run = |work: &dyn Fn(&mut Store<OwnData>, &mut Linker<OwnData>)| {
        let (stdout, events) = (Output::capture(100), Arc::new(Mutex::new(0)));
        let count = events.clone();
        let builder = LockgateCtx::builder(&policy).stdout(&stdout).audit(move |_| {
            *count.lock().unwrap() += 1;
            Ok(())
        });
        let (ctx, mut wasi) = (builder.build().unwrap(), WasiCtx::builder());
        ctx.configure_wasi(
            wasi.args(&Vec::from_iter("- read /in/a then read /p/b then read /p/.env".split(' '))),
        )
        .unwrap();
        work(
            &mut Store::new(&engine, OwnData(ctx, wasi.build(), ResourceTable::new())),
            &mut Linker::new(&engine),
        );
        (String::from_utf8(stdout.take()).unwrap(), *events.lock().unwrap())
    };
    let blocking = |has_gate: bool| {
        run(&|store, linker| {
            wasmtime_wasi::p2::add_to_linker_sync(linker).unwrap();
            if has_gate {
                lockgate::add_files_to_linker_sync(linker).unwrap();
            }
            let command = sync::Command::instantiate(&mut *store, &component, linker).unwrap();
            command.wasi_cli_run().call_run(store).unwrap().unwrap();
        })
    };
    let asynchronous = run(&|store, linker| {
        wasmtime_wasi::p2::add_to_linker_async(linker).unwrap();
        lockgate::add_files_to_linker_async(linker).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let command = bindings::Command::instantiate_async(&mut *store, &component, linker)
                    .await
                    .unwrap();
                command.wasi_cli_run().call_run(store).await.unwrap().unwrap();
            },
        );
    });
    assert_eq!(blocking(true), ("a\nb\nPermissionDenied\n".into(), 3));
    assert_eq!(asynchronous, blocking(true));
    assert_eq!(
        blocking(false),
        ("a\nNotFound\nNotFound\n".into(), 0),
        "without it, exclusions fail closed"
    );
}
