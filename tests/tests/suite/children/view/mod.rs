//! What a private view shows, and what it hides.

mod exclusions;
mod programs;

use std::fs;

use lockgate_tests::{Pty, Running, installed};

use crate::children::site::{PYTHON, Site, python};

#[test]
fn children_see_only_their_own_processes() {
    for site in Site::with_view() {
        let shown =
            site.shell("", "sleep 300 & ls -d /proc/[0-9]* > $TMPDIR/list; cat $TMPDIR/list");
        // The shell and `sleep`, but not the view's init.
        assert_eq!(shown.ok(), "/proc/2\n/proc/3\n", "{site}");
    }
}

#[test]
fn proc_has_harmless_files_and_the_cpus_follow_their_grant() {
    let attempts = ["meminfo", "cpuinfo", "stat", "kallsyms", "cmdline", "keys"];
    let attempts = attempts.map(|name| format!("head -c1 /proc/{name}"));
    let attempts = attempts.each_ref().map(String::as_str);
    for site in Site::all() {
        assert_eq!(site.succeeding("", &attempts), attempts[..1], "{site}");
        assert_eq!(site.succeeding("--allow-cpu-info", &attempts), attempts[..3], "{site}");
        assert_eq!(site.succeeding("--allow-read /proc", &attempts), attempts, "{site}");
    }
}

#[test]
fn tmp_and_shm_are_private_unless_they_are_granted() {
    for site in Site::with_view() {
        for folder in ["/tmp", "/dev/shm"] {
            let outside = tempfile::tempdir_in(folder).unwrap();
            fs::set_permissions(&outside, std::os::unix::fs::PermissionsExt::from_mode(0o777))
                .unwrap();
            let (outside, own) = (outside.path().display(), outside.path().with_extension("own"));
            let line = format!("touch {0}; ls {0}; test ! -e {outside}", own.display());
            site.shell("", &line).ok();
            assert!(!own.exists());
            site.shell(&format!("--allow-read {folder}"), &format!("test -e {outside}")).ok();
        }
    }
}

#[test]
fn a_grant_keeps_every_name_that_it_had() {
    let layout = "mkdir -p real/out; echo text > real/a; ln -s real link; ln -s link/a alias
        printf '#!/bin/sh\\necho ran' > real/tool; chmod +x real/tool";
    let line = "cat alias link/a real/a && touch link/out/new && ! touch real/new 2>/dev/null";
    for site in Site::all() {
        site.prepare(layout);
        let grants = "--allow-read alias --allow-read link --allow-write link/out";
        assert_eq!(site.shell(grants, line).ok(), "text\n".repeat(3), "{site}");
        assert!(site.path("real/out/new").exists());
        let tool = Running::start(&mut site.command("--allow-run link/tool @pipe link/tool"));
        assert_eq!(tool.finish().ok(), "ran\n", "{site}");
    }
}

#[test]
fn the_limit_on_processes_counts_only_the_views_own() {
    let start_six = "for n in 1 2 3 4 5 6; do sleep 300 & done";
    for site in Site::with_view() {
        assert_eq!(site.shell("", "ulimit -Hu").ok(), "4096\n");
        let limits = ["processes", "memory", "cpu", "files", "file-size"];
        let lifted = limits.map(|name| format!("--max-child-{name} unlimited")).join(" ");
        let show = "ulimit -Hu -Hd -Ht -Hn -Hf";
        assert_eq!(site.shell(&lifted, show).ok(), site.bash(show));
        if site.user() != 0 {
            let _others = [(); 12].map(|()| Running::start(site.program("sleep").arg("300")));
            site.shell("--max-child-processes 10", &format!("sh -c '{start_six}'")).ok();
            site.shell("--max-child-processes 5", &format!("sh -c '{start_six}'")).ends(1, "fork");
        }
    }
}

#[test]
fn only_the_views_own_terminals_can_be_set() {
    if !installed(&[PYTHON]) {
        return;
    }
    for site in Site::with_view() {
        let own = python(
            "import pty; pty.spawn(['sh', '-c', 'stty rows 7 -echo; stty size < /dev/tty'])",
        );
        assert_eq!(site.shell("", &own).ok(), "7 0\r\n", "{site}");

        for (grants, is_set) in [("", false), ("--unconfined-children", true)] {
            let terminal = fs::File::open("/dev/ptmx").unwrap();
            let mut host = site.command(&format!("{grants} @pipe -c 'stty rows 7'"));
            let ran = host.stdin(terminal).output().unwrap();
            assert_eq!(ran.status.success(), is_set, "{site}");
        }
    }
}

#[test]
fn a_handed_terminal_cannot_be_set_as_the_controlling_one() {
    let take_and_set = "exec 5</dev/stdin; stty -echo </dev/tty";
    for site in Site::all() {
        for (grants, is_set) in [("", false), ("--unconfined-children", true)] {
            let pty = Pty::default();
            std::os::unix::fs::fchown(&pty.device, Some(site.user()), None).unwrap();
            let mut host = site.command(&format!("{grants} @pipe -c '{take_and_set}'"));
            host.stdin(pty.device.try_clone().unwrap()).output().unwrap();
            assert_eq!(!pty.echoes(), is_set, "{site}");
        }
    }
}
