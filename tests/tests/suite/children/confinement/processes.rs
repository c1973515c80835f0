use std::os::unix::process::CommandExt;

use lockgate_tests::Running;
use nix::libc;

use crate::children::site::{Site, can_build_attempts};

#[test]
fn a_bystander_cannot_be_signalled_or_rescheduled() {
    if !can_build_attempts() {
        return;
    }
    for site in Site::at_every_abi() {
        let mut bystander = Running::start(site.program("sleep").arg("300").process_group(0));
        let attempt = format!("signal {}", bystander.id());
        assert_eq!(site.attempts("", &attempt), "", "{site}");
        if site.abi == 6 {
            assert_eq!(site.attempts("--unconfined-children", &attempt).lines().count(), 13);
            assert_eq!(bystander.wait(), -libc::SIGIO);
        } else {
            bystander.signal(nix::sys::signal::SIGPWR);
            assert_eq!(bystander.wait(), -libc::SIGPWR, "{site}");
        }
    }
}

#[test]
fn another_child_of_the_same_rule_is_a_bystander_too() {
    if !can_build_attempts() {
        return;
    }
    for site in Site::at_every_abi() {
        let second =
            format!("read pid; {} signal $pid; touch $TMPDIR/done", site.attempts_path().display());
        let first = "echo $$; until [ -e $TMPDIR/done ]; do sleep 0.01; done";
        let mut host = site.command(&format!("{} --allow-run sh @pipe", site.attempts_grant()));
        host.args(["sh", "-c", first, "|", "sh", "-c", &second]);
        assert_eq!(Running::start(&mut host).finish().ok(), "", "{site}");
    }
}

#[test]
fn the_host_is_out_of_reach() {
    // A view's init shares the host's memory.
    let attempts =
        ["kill -0 $HOST", "grep -q swordfish /proc/$HOST/environ", "head -c0 /proc/$HOST/mem"];
    let attempts = attempts.map(|attempt| format!("HOST=$((PPID ? PPID : 1)); {attempt}"));
    let attempts = attempts.each_ref().map(String::as_str);
    for site in Site::at_every_abi() {
        assert_eq!(site.succeeding("--allow-read /proc", &attempts), [""; 0], "{site}");
        if site.abi == 6 {
            assert!(!site.shell("", "env").ok().contains("swordfish"));
            assert_eq!(site.succeeding("--unconfined-children", &attempts), attempts);
        }
    }
}
