//! What lasts from one child to the next, and what does not.

use std::collections::BTreeSet;
use std::future::ready;
use std::os::fd::AsRawFd;
use std::{fs, io};

use lockgate::sandbox::Stdio;
use lockgate::wasmtime::component::Val;
use lockgate::{Approval, Plugin, Policy, PrivateView, Request, Sandbox};
use lockgate_tests::processes::{Holdings, sleepers, unique_seconds};
use lockgate_tests::{Dir, eventually, guest_path, runtime};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::library::whole_process::is_alone;

fn with_sh(view: PrivateView) -> lockgate::PolicyBuilder {
    Policy::builder().run(lockgate::RunRule::new("sh")).private_view(view)
}

fn load(policy: &Policy, answer: impl Fn(Request) -> Approval + Send + Sync + 'static) -> Plugin {
    let builder =
        Plugin::builder(runtime(), policy).approve_with(move |request| ready(answer(request)));
    let with_note =
        builder.link(|linker| linker.root().func_wrap("note", |_, (_,): (String,)| Ok((0u32,))));
    with_note.load(guest_path("unruly")).unwrap()
}

#[track_caller]
fn perform(plugin: &mut Plugin, words: &[&str]) -> String {
    let words = Val::List(words.iter().map(|&word| Val::String(word.into())).collect());
    match plugin.invoke("perform", &[words]).unwrap() {
        Some(Val::Result(Ok(Some(ref text)))) if let Val::String(text) = &**text => text.clone(),
        other => panic!("{other:?}"),
    }
}

fn sh(plugin: &mut Plugin, line: &str) -> String {
    perform(plugin, &["run", "sh", "-c", line])
}

#[test]
fn approved_commands_do_not_pile_up() {
    if !is_alone() {
        return;
    }
    let mut plugin = load(&Policy::builder().build().unwrap(), |_| Approval::Allow);
    let mut run = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|number| {
            assert_eq!(sh(&mut plugin, &format!("echo {number}")), format!("{number}\n"))
        });
        let held = Holdings::now();
        (held.descriptors, held.children)
    };
    assert_eq!(run(0..10), run(10..40));
}

#[test]
fn an_approval_for_good_keeps_the_private_folders() {
    let dir = Dir::new();
    let (other, secret) =
        (dir.file("other", "").path("other"), dir.file("data/secret", "").path("data/secret"));
    for (view, files) in
        [(PrivateView::Off, "$TMPDIR/a"), (PrivateView::Require, "$TMPDIR/a /tmp/b /dev/shm/c")]
    {
        let mut extra = Policy::builder().read(&other);
        if view == PrivateView::Require {
            extra = extra.deny_read(&secret);
        }
        let (extra, policy) =
            (extra.build().unwrap(), with_sh(view).read(dir.path("data")).build().unwrap());
        let mut plugin = load(&policy, move |_| Approval::Always(extra.clone()));
        let before = sh(&mut plugin, &format!("echo kept | tee {files} >/dev/null; cat {files}"));
        perform(&mut plugin, &["read", other.to_str().unwrap()]);
        assert_eq!(sh(&mut plugin, &format!("cat {} && cat {files}", other.display())), before);
        assert_eq!(before.lines().count(), files.split(' ').count());
    }
}

#[test]
fn a_running_child_does_not_outlive_an_exclusion_of_what_it_can_reach() {
    let dir = Dir::new();
    dir.file("granted/secret", "").file("elsewhere/secret", "").file("other", "");
    for view in [PrivateView::Off, PrivateView::Require] {
        for (excluded, survivors) in
            [("elsewhere/secret", 1), ("granted/secret", 0), ("granted", 0)]
        {
            let extra = Policy::builder().deny_read(dir.path(excluded)).build().unwrap();
            let policy = with_sh(view).read(dir.path("granted")).build().unwrap();
            let (mut plugin, seconds) =
                (load(&policy, move |_| Approval::Always(extra.clone())), unique_seconds());
            let line = format!("setsid sleep {seconds} & wait");
            perform(&mut plugin, &["start", "sh", "-c", &line]);
            eventually("the child runs", || sleepers(&seconds) == 1);
            perform(&mut plugin, &["read", dir.path("other").to_str().unwrap()]);
            eventually("it has gone, if it is to", || sleepers(&seconds) == survivors);
        }
    }
}

#[test]
#[expect(unsafe_code)]
fn a_forked_process_leaves_the_children_alone() {
    if !is_alone() {
        return;
    }
    for view in [PrivateView::Off, PrivateView::Require] {
        let (mut plugin, seconds) =
            (load(&with_sh(view).build().unwrap(), |_| Approval::Deny), unique_seconds());
        sh(&mut plugin, "echo kept > $TMPDIR/a");
        perform(&mut plugin, &["start", "sh", "-c", &format!("exec sleep {seconds}")]);
        eventually("the child runs", || sleepers(&seconds) == 1);
        // SAFETY: the other threads of this process are idle.
        let ForkResult::Parent { child } = (unsafe { fork() }).unwrap() else {
            drop(plugin);
            // SAFETY: it has no preconditions.
            unsafe { nix::libc::_exit(0) }
        };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        assert_eq!((sh(&mut plugin, "cat $TMPDIR/a"), sleepers(&seconds)), ("kept\n".into(), 1));
    }
}

#[test]
#[expect(unsafe_code)]
fn a_forked_process_keeps_no_pipe_and_no_socket_of_the_children() {
    if !is_alone() {
        return;
    }
    let channels_of = |process: &str| {
        let entries = fs::read_dir(format!("/proc/{process}/fd")).unwrap();
        let targets = entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
        let names = targets.map(|target| target.to_string_lossy().into_owned());
        BTreeSet::from_iter(names.filter(|it| it.starts_with("pipe:") || it.starts_with("socket:")))
    };
    let sandbox = Sandbox::new(&Policy::builder().build().unwrap()).unwrap();
    // The first command starts what all of them share.
    assert!(sandbox.command("true").output().unwrap().status.success());
    let (own_reader, _own_writer) = io::pipe().unwrap();
    let before = channels_of("self");
    let mut cat =
        sandbox.command("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let of_cat = &channels_of("self") - &before;
    assert_eq!(of_cat.len(), 3, "stdin, stdout, and the relay for stderr");

    // SAFETY: the fork only sleeps.
    let ForkResult::Parent { child } = (unsafe { fork() }).unwrap() else {
        loop {
            nix::unistd::pause();
        }
    };
    eventually("the fork has let go", || channels_of(&child.to_string()).is_disjoint(&of_cat));
    let own = fs::read_link(format!("/proc/self/fd/{}", own_reader.as_raw_fd())).unwrap();
    assert!(channels_of(&child.to_string()).contains(own.to_str().unwrap()));
    // This ends only if closing stdin here is the last close.
    assert!(cat.wait().unwrap().success());
    kill(child, Signal::SIGKILL).unwrap();
    waitpid(child, None).unwrap();
}

#[test]
fn children_keep_the_policys_working_directory() {
    if !is_alone() {
        return;
    }
    for view in [PrivateView::Off, PrivateView::Require] {
        let dir = Dir::new();
        std::env::set_current_dir(dir.file("name", "first").file("sub/name", "second").path(""))
            .unwrap();
        let mut plugin = load(&with_sh(view).read(".").build().unwrap(), |_| Approval::Deny);
        std::env::set_current_dir("sub").unwrap();
        assert_eq!(perform(&mut plugin, &["read", "name"]), "first");
        assert_eq!(sh(&mut plugin, "cat name"), "first");
    }
}
