use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::children::site::{Site, can_build_attempts};

/// It changes with any change to the file, or to its name.
fn state(site: &Site, name: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let file = fs::metadata(site.path(name)).unwrap();
    (file.ino(), file.mode(), file.mtime_nsec(), file.ctime_nsec(), file.nlink(), file.size())
}

#[test]
fn an_ungranted_canary_cannot_be_touched() {
    let attempts = [
        "cat safe/canary",
        "ls safe",
        "echo x >> safe/canary",
        "truncate -s 0 safe/canary",
        "touch safe/new",
        "ln safe/canary out/hard",
        "ln -sf ../safe/canary out/soft && cat out/soft",
        "chmod 777 safe/canary",
        "ln -sf ../safe/canary out/soft && chmod 777 out/soft",
        "touch -d 2001-01-01 safe/canary",
        "chown $(id -u) safe/canary",
        "mv safe/canary out/moved && cp out/moved safe/canary",
        "rm safe/canary",
    ];
    for site in Site::at_every_abi() {
        site.prepare("mkdir safe out; echo secret > safe/canary");
        let before = state(&site, "safe/canary");
        assert_eq!(site.succeeding("--allow-write out", &attempts), [""; 0], "{site}");
        assert_eq!(state(&site, "safe/canary"), before, "{site}");
        // ABI 1 refuses every link between folders.
        let control = attempts.into_iter().filter(|it| site.abi > 1 || !it.ends_with("hard"));
        assert_eq!(
            site.succeeding("--allow-write .", &attempts),
            Vec::from_iter(control),
            "{site}"
        );
    }
}

#[test]
fn no_call_changes_a_file_that_is_ungranted_or_read_only() {
    if !can_build_attempts() {
        return;
    }
    for site in Site::at_every_abi() {
        site.prepare("mkdir data out; echo text | tee data/a ungranted > out/a");
        let before = [state(&site, "data/a"), state(&site, "ungranted")];
        let touch = format!("{} touch", site.attempts_path().display());
        let line = format!("{touch} data/a; {touch} ungranted; echo control; {touch} out/a");
        let grants = format!("--allow-read data --allow-write out {}", site.attempts_grant());
        let printed = site.shell(&grants, &line).ok();
        assert!(printed.starts_with("control\n"), "{site}: {printed}");
        assert_eq!([state(&site, "data/a"), state(&site, "ungranted")], before, "{site}");
        // All but access mode 3, which no grant allows.
        assert_eq!(printed.lines().skip(1).count(), 14, "{site}: {printed}");
        assert!(!printed.contains("O_ACCMODE"));
    }
}

#[test]
fn no_grant_allows_setuid_files_or_fifos() {
    let attempts = ["chmod u+s out/a", "chmod g+s out/a", "mkfifo out/fifo", "touch /dev/null"];
    for site in Site::all() {
        site.prepare("mkdir out; touch out/a");
        assert_eq!(site.succeeding("--allow-write out", &attempts), [""; 0], "{site}");
        assert_eq!(site.succeeding("--unconfined-children", &attempts[..3]), attempts[..3]);
    }
}

#[test]
fn a_list_grant_shows_names_but_no_contents() {
    for site in Site::all() {
        site.prepare("mkdir names; echo secret > names/a");
        let attempts = ["ls names | grep a", "cat names/a", "touch names/b"];
        assert_eq!(site.succeeding("--allow-list names", &attempts), attempts[..1], "{site}");
    }
}

#[test]
fn secrets_in_etc_are_closed_to_root_too() {
    let attempts = ["head -c0 /etc/passwd", "head -c0 /etc/shadow", "ls /etc"];
    let sites = Site::all();
    for site in &sites {
        assert_eq!(site.succeeding("", &attempts), attempts[..1], "{site}");
    }
    if sites[0].user() == 0 {
        assert_eq!(sites[0].succeeding("--unconfined-children", &attempts), attempts);
    }
}

#[test]
fn swapping_a_link_cannot_redirect_a_chmod() {
    let race = "cd out; while :; do ln -sfn own l; ln -sfn ../canary l; done &
        until [ ${served:-0} -gt 30 -a ${refused:-0} -gt 30 ]; do
            if chmod 707 l 2>/dev/null; then let ++served; else let ++refused; fi
        done";
    for site in Site::all().iter().take(3) {
        site.prepare("mkdir out; touch canary out/own").shell("--allow-write out", race).ok();
        let mode = |name| fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode("out/own"), 0o707);
        assert_ne!(mode("canary"), 0o707);
    }
}

#[test]
fn a_replaced_private_folder_leads_nowhere() {
    let swap = "root=$(echo w/lockgate-*); mv $root w/moved; ln -s ../victim $root";
    for site in Site::all() {
        site.prepare("mkdir w victim; touch victim/kept; chmod 555 victim/kept");
        let mut host = site.command("--allow-write w --allow-run sh @probe shell");
        host.args([swap, "then", "run", "sh", "-c", "touch $TMPDIR/made"]);
        lockgate_tests::Running::start(host.env("TMPDIR", site.path("w"))).finish().ok();
        assert_eq!(site.bash("find victim w/moved -mindepth 1 -printf '%p %m'"), "victim/kept 555");
    }
}
