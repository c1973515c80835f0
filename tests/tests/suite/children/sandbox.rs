//! `Sandbox`: confined programs for an application.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lockgate::sandbox::{Command, Error, Stdio};
use lockgate::{CancelToken, Policy, PolicyBuilder, PrivateView, Sandbox, TotalLimit};
use lockgate_tests::processes::{Holdings, sleepers, unique_seconds};
use lockgate_tests::{Dir, eventually, installed};

use super::site::PYTHON;
use crate::library::whole_process::is_alone;

const BRIEF: Duration = Duration::from_millis(300);

fn sandboxes(grants: impl Fn() -> PolicyBuilder) -> [Sandbox; 2] {
    [PrivateView::Off, PrivateView::Require]
        .map(|view| Sandbox::new(&grants().private_view(view).build().unwrap()).unwrap())
}

fn bash(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command("bash");
    command.args(["-c", line]);
    command
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn files_and_processes_last_until_it_is_dropped() {
    for sandbox in sandboxes(Policy::builder) {
        let [stopped, kept] = [(); 2].map(|()| unique_seconds());
        let start =
            format!("exec >&- 2>&-; setsid sleep {kept} & sleep {stopped} & echo $! > $TMPDIR/pid");
        printed(&mut bash(&sandbox, &start));
        eventually("both run", || sleepers(&stopped) + sleepers(&kept) == 2);
        printed(&mut bash(&sandbox, "kill $(cat $TMPDIR/pid)"));
        eventually("one has gone", || sleepers(&stopped) == 0);
        assert_eq!(sleepers(&kept), 1);
        let mut late = sandbox.command("true");
        drop(sandbox);
        eventually("the other has gone", || sleepers(&kept) == 0);
        assert!(matches!(late.status(), Err(Error::Cancelled)));
    }
}

#[test]
fn a_command_cannot_signal_another_sandboxs() {
    let [first, second] = [(); 2].map(|()| sandboxes(Policy::builder).into_iter().next().unwrap());
    let mut child = first.command("sleep").arg("300").spawn().unwrap();
    let kill = format!("kill {}", child.id());
    assert!(!bash(&second, &kill).output().unwrap().status.success());
    assert!(child.try_wait().unwrap().is_none());
    printed(&mut bash(&first, &kill));
    assert!(!child.wait().unwrap().success());
}

#[test]
fn tmp_and_loopback_last_in_a_view() {
    if !installed(&[PYTHON]) {
        return;
    }
    let [_, sandbox] = sandboxes(Policy::builder);
    let serve = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print(flush=True); s.accept()[0].send(b'served')";
    let mut server =
        sandbox.command(PYTHON).args(["-c", serve]).stdout(Stdio::piped()).spawn().unwrap();
    server.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    printed(&mut bash(
        &sandbox,
        "mkdir /tmp/own; cp /bin/cat /tmp/own; cat < /dev/tcp/127.0.0.1/8000 > /tmp/own/got",
    ));
    assert_eq!(printed(sandbox.command("./cat").arg("got").current_dir("/tmp/own")), "served");
}

#[test]
fn a_command_has_pipes_variables_and_a_folder() {
    let dir = Dir::new();
    for sandbox in
        sandboxes(|| Policy::builder().read(dir.file("a", "text").path("")).child_env("A=1"))
    {
        let mut command = bash(&sandbox, "cat a; echo $A$B${HOME-}");
        assert_eq!(
            printed(command.env("B", "2").env_remove("HOME").current_dir(dir.path(""))),
            "text12\n"
        );
        let mut cat =
            sandbox.command("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut replies, mut reply) = (BufReader::new(cat.stdout.take().unwrap()), String::new());
        cat.stdin.as_mut().unwrap().write_all(b"hello\n").unwrap();
        replies.read_line(&mut reply).unwrap();
        assert_eq!((reply.as_str(), cat.wait().unwrap().code()), ("hello\n", Some(0)));
    }
}

#[test]
fn a_timeout_a_cap_and_a_drop_end_one_command_alone() {
    for sandbox in sandboxes(Policy::builder) {
        let mut bystander = sandbox.command("sleep").arg("300").spawn().unwrap();
        let seconds = unique_seconds();
        let line = format!("echo began; setsid sleep {seconds} & wait");
        let mut unwatched =
            bash(&sandbox, &line).stdout(Stdio::piped()).timeout(BRIEF).spawn().unwrap();
        // The pipe ends although nobody is waiting for the child.
        unwatched.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        assert!(matches!(unwatched.wait(), Err(Error::TimedOut(_))));
        let holds_pipe = format!("sleep {seconds} &");
        assert!(matches!(
            bash(&sandbox, &holds_pipe).timeout(BRIEF).output(),
            Err(Error::TimedOut(_))
        ));
        let flood = sandbox.command("yes").max_output(4).output();
        assert!(matches!(flood, Err(Error::TooMuchOutput(it)) if it.stdout == b"y\ny\n"));
        eventually("they have gone", || sleepers(&seconds) == 0);

        let dropped = bash(&sandbox, &line).stdout(Stdio::null()).spawn().unwrap();
        eventually("it runs", || sleepers(&seconds) == 1);
        drop(dropped);
        eventually("it has gone", || sleepers(&seconds) == 0);
        assert!(bystander.try_wait().unwrap().is_none());
    }
}

#[test]
fn threads_and_tasks_share_one() {
    let [_, sandbox] = sandboxes(Policy::builder);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                (0..10).for_each(|_| {
                    assert_eq!(
                        printed(&mut bash(sandbox, &format!("echo {thread} | tee -a /tmp/all"))),
                        format!("{thread}\n")
                    )
                })
            });
        }
    });
    let seconds = unique_seconds();
    let (mut count, mut sleep) =
        (bash(&sandbox, "wc -l < /tmp/all"), bash(&sandbox, &format!("exec sleep {seconds}")));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let counted = tokio::spawn(async move { count.output_async().await });
        assert!(tokio::time::timeout(BRIEF, sleep.status_async()).await.is_err());
        assert_eq!(counted.await.unwrap().unwrap().stdout, b"80\n");
    });
    eventually("the abandoned one has gone", || sleepers(&seconds) == 0);
}

#[test]
fn a_hook_approves_a_program_outside_the_grants_and_observers_hear() {
    let [_, dir] = Dir::for_each_place();
    dir.script("tool", "#!/bin/sh\necho $1");
    let (events, token) = (Arc::new(Mutex::new(Vec::new())), CancelToken::new());
    let heard = events.clone();
    let sandbox = Sandbox::builder(&Policy::builder().build().unwrap())
        .approve(|request| std::future::ready(request.words().last() == Some(&"yes")))
        .audit(move |event| {
            heard.lock().unwrap().push(event.to_json());
            Ok(())
        });
    let sandbox = sandbox.cancel_token(&token).build().unwrap();
    assert_eq!(printed(sandbox.command(dir.path("tool")).arg("yes")), "yes\n");
    let refused = sandbox.command(dir.path("tool")).arg("no").output().unwrap_err();
    assert!(matches!(refused, Error::Denied(_)) && refused.to_string().contains("--allow-exec"));
    let events = events.lock().unwrap().join("\n");
    assert!(["approved", "child-end", "deny"].iter().all(|word| events.contains(word)), "{events}");

    let mut child = sandbox.command("sleep").arg("300").spawn().unwrap();
    token.cancel();
    assert!(matches!(child.wait(), Err(Error::Cancelled)));
    assert!(matches!(sandbox.command("true").status(), Err(Error::Cancelled)));
}

#[test]
fn it_serves_the_next_command_after_a_total_limit() {
    let limit = |limits: &mut lockgate::Limits| {
        (limits.total_cpu, limits.total_memory) = (Some(BRIEF), Some(32 << 20));
    };
    for sandbox in sandboxes(|| Policy::builder().limits(limit)) {
        printed(&mut bash(&sandbox, "echo kept > $TMPDIR/a"));
        let fill = "head -c 20M /dev/zero > /dev/shm/a; dd bs=40M if=/dev/zero | sleep 300";
        for (line, limit) in [("while :; do :; done", TotalLimit::Cpu), (fill, TotalLimit::Memory)]
        {
            let ended = bash(&sandbox, line).output();
            assert!(matches!(ended, Err(Error::OverLimit(it)) if it == limit), "{ended:?}");
            assert_eq!(
                printed(&mut bash(&sandbox, "sleep 0.1; cat $TMPDIR/a; test ! -e /dev/shm/a")),
                "kept\n"
            );
        }
    }
}

#[test]
fn many_commands_leave_nothing_behind() {
    if !is_alone() {
        return;
    }
    let round = || {
        for sandbox in sandboxes(|| Policy::builder().limits(|limits| limits.children = 4)) {
            // While this runs on, the sandbox has to search for what each later command left.
            printed(&mut bash(&sandbox, "sleep 300 >&- 2>&- &"));
            for _ in 0..20 {
                printed(bash(&sandbox, "true").timeout(Duration::from_secs(300)));
                assert!(sandbox.command("missing").status().is_err());
            }
        }
    };
    round();
    let before = Holdings::now();
    round();
    before.assert_restored();
}
