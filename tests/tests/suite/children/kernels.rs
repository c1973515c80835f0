//! Kernels and containers that lack something: stand-ins for them here, and a real one under QEMU.

use std::os::unix::process::CommandExt;
use std::process::Command;

use lockgate_tests::{Dir, Ran, Running, available, installed, repository, target_dir};
use nix::libc::{self, c_long, sock_filter};

use crate::children::site::{Site, can_build_attempts};

/// A system call that fails, if one of its arguments has one of some bits. No bits means always.
#[derive(Clone, Copy)]
struct Lack {
    call: c_long,
    argument: u32,
    bits: u32,
    errno: i32,
}

const fn lack(call: c_long, errno: i32) -> Lack {
    Lack { call, argument: 0, bits: 0, errno }
}

const NO_LANDLOCK: Lack = lack(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
const NO_NAMESPACES: Lack =
    Lack { bits: libc::CLONE_NEWUSER as u32, ..lack(libc::SYS_clone, libc::EPERM) };
const DOCKER: &[Lack] = &[NO_NAMESPACES, lack(libc::SYS_pidfd_getfd, libc::EPERM)];

/// Runs `command` under a seccomp filter that imitates those lacks.
#[expect(unsafe_code)]
fn lacking(lacks: &[Lack], command: &mut Command) -> Ran {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, offset);
    let mut steps = Vec::new();
    for Lack { call, argument, bits, errno } in lacks {
        steps.extend([
            load(0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 3, *call as u32),
            load(16 + 8 * argument),
            step(libc::BPF_JMP | libc::BPF_JSET, u8::from(*bits != 0), *bits),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | *errno as u32),
        ]);
    }
    steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let install = move || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: the kernel only reads the program.
        let result =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        Ok(nix::errno::Errno::result(result).map(drop)?)
    };
    // SAFETY: `install` only makes system calls.
    Running::start(unsafe { command.pre_exec(install) }).finish()
}

#[test]
fn spawning_is_refused_where_the_kernel_cannot_confine() {
    let dir = Dir::new();
    let without_landlock = |line: &str| lacking(&[NO_LANDLOCK], &mut dir.command(line));
    without_landlock("run --allow-write . --allow-shell @pipe -c 'touch ran'")
        .ends(1, "unsupported: this kernel cannot confine children")
        .ends(1, "--unconfined-children");
    assert!(!dir.path("ran").exists());
    assert_eq!(without_landlock("check --json").json()["kernel"]["confines_children"], false);
    without_landlock("run --unconfined-children --allow-shell @pipe -c 'touch ran'").ok();
    assert!(dir.path("ran").exists());
}

#[test]
fn check_starts_a_child_and_names_what_stops_it() {
    let dir = Dir::new();
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    for (lack, cause) in [
        (Lack { argument: 1, bits: listener, ..lack(libc::SYS_seccomp, libc::EBUSY) }, "WSL2"),
        (lack(libc::SYS_landlock_restrict_self, libc::E2BIG), "applying Landlock"),
        (lack(libc::SYS_close_range, libc::ENOSYS), "close_range"),
    ] {
        let kernel = lacking(&[lack], &mut dir.command("check --json")).json()["kernel"].take();
        assert_eq!(kernel["confines_children"], false);
        assert!(kernel["failure"].as_str().unwrap().contains(cause), "{kernel}");
    }
    assert_eq!(dir.lockgate("check --json").json()["kernel"]["confines_children"], true);
    let first_abi = Running::start(dir.command("check").env("LOCKGATE_LANDLOCK_ABI", "1")).finish();
    assert!(first_abi.ok().contains("ABI 1 refuses to rename"));
}

#[test]
fn without_namespaces_children_start_unless_the_policy_needs_a_view() {
    let dir = Dir::new();
    let in_docker = |line: &str| lacking(DOCKER, &mut dir.file(".env", "").command(line));
    let report = in_docker("check").ok();
    assert!(
        report.contains("private view: no: ") && report.contains("confines children"),
        "{report}"
    );
    let run = |flags: &str| in_docker(&format!("run --allow-shell {flags} @pipe -c true"));
    run("--allow-write .").ok();
    run("--private-view require").ends(1, "requires a private view: cannot make a user namespace");
    run("--allow-write . --deny-read .env").ends(1, "only in a private view");
}

#[test]
fn children_work_without_the_newer_calls_and_flags() {
    if !can_build_attempts() {
        return;
    }
    let killable = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV as u32;
    let no_killable_wait =
        Lack { argument: 1, bits: killable, ..lack(libc::SYS_seccomp, libc::EINVAL) };
    let no_group_signals =
        Lack { argument: 3, bits: !0, ..lack(libc::SYS_pidfd_send_signal, libc::EINVAL) };
    for site in Site::all().iter().flat_map(|site| [2, site.abi].map(|abi| site.at_abi(abi))) {
        let own = format!(
            "{} @pipe -c 'exec {} own'",
            site.attempts_grant(),
            site.attempts_path().display()
        );
        let old_kernel =
            [no_killable_wait, no_group_signals, lack(libc::SYS_pidfd_getfd, libc::EPERM)];
        let lacks = if site.has_view { &old_kernel[..2] } else { &old_kernel };
        assert_eq!(lacking(lacks, &mut site.command(&own)).ok(), "", "{site}");

        let chmod = "--allow-write . @pipe -c 'touch a; ln -s a b; chmod 707 b; stat -c %a a'";
        let no_openat2 = [lack(libc::SYS_openat2, libc::ENOSYS)];
        assert_eq!(lacking(&no_openat2, &mut site.prepare("").command(chmod)).ok(), "707\n");
    }
}

#[test]
fn the_boundaries_hold_on_debian_12s_own_kernel() {
    let kernel = std::env::var_os("LOCKGATE_TEST_KERNEL");
    if !available("a folder from tests/kernels/fetch.sh in LOCKGATE_TEST_KERNEL", kernel.is_some())
        || !installed(&["qemu-system-x86_64", "cpio", "gcc"])
    {
        return;
    }
    let mut boot = Command::new(repository().join("tests/kernels/boot.sh"));
    boot.arg("amd64").args(kernel).arg(target_dir().join("release/lockgate"));
    // Not `Running`, whose patience emulation can outlast. The script has a deadline of its own.
    let ran = boot.arg(target_dir()).output().unwrap();
    let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ran.status.success() && stdout.contains("Landlock ABI 2"), "{stdout}{stderr}");
}
