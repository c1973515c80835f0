//! What grants and exclusions mean after something outside has replaced a file, a link or a folder.

use lockgate_tests::{Dir, installed};

use super::GUESTS;

/// What `guest` prints for `operations`, after the shell line `change` has run behind its back, and
/// what Lockgate printed.
pub(super) fn after(
    dir: &Dir,
    guest: &str,
    flags: &str,
    change: &str,
    operations: &str,
) -> (String, String) {
    let mut host = dir.start(&format!("run {flags} {guest} list . then pause then {operations}"));
    host.paused();
    dir.bash(change).ok();
    host.resume();
    let ran = host.finish();
    (ran.ok().strip_prefix("ok\n").unwrap().into(), ran.stderr)
}

fn project() -> Dir {
    let dir = Dir::new();
    dir.file("real/env", "old").file("other/env", "other").file("a/b/key", "key").file("x", "x");
    dir.link(".env", "real/env").link("cfg", "real");
    dir
}

#[test]
fn an_exclusion_holds_for_whatever_has_its_name_and_for_the_file_that_had_it() {
    for (exclusion, change, attempts) in [
        ("read .env", "sed -i s/old/new/ .env", &["read .env", "read real/env", "remove .env"][..]),
        ("read .env", "ln -sfn other/env .env", &["read .env", "read other/env", "read real/env"]),
        ("read cfg/env", "rm cfg; cp -r other cfg", &["read cfg/env", "rename cfg moved"]),
        ("read cfg/env", "ln -sfn other cfg", &["read other/env", "remove cfg", "rename other o"]),
        ("read a/b/key", "mv a old; cp -r old a", &["read a/b/key", "read old/b/key"]),
        ("read a/b", "mv a/b moved", &["read moved/key", "mkdirs a/b"]),
        ("read x", "echo new > t; mv t x; ln x second", &["read x", "read second"]),
        ("write a/b", "mv a old; cp -r old a", &["write a/b/new x", "write old/b/key x"]),
        ("write a/b/key", "rm -r a", &["symlink other a", "rename other a"]),
        ("write cfg/env", "mkdir empty; ln -sfn empty cfg", &["write empty/env x"]),
    ] {
        for (guest, attempt) in GUESTS.iter().flat_map(|it| attempts.iter().map(move |a| (it, a))) {
            let flags = format!("--allow-write . --deny-{exclusion}");
            let operations = format!("{attempt} then write free x");
            let (got, _) = after(&project(), guest, &flags, change, &operations);
            assert_eq!(got, "PermissionDenied\nok\n", "{flags}: {change}; {attempt}");
            let (control, _) = after(&project(), guest, "--allow-write .", change, attempt);
            assert!(!control.contains("Denied") && !control.contains("NotFound"), "{attempt}");
        }
    }
}

#[test]
fn an_open_folder_that_is_moved_onto_an_excluded_name_is_excluded() {
    if !installed(&["clang"]) {
        return;
    }
    let source = r#"#include <fcntl.h>
        #include <stdio.h>
        int main(void) {
            int folder = open("stage", O_RDONLY | O_DIRECTORY);
            puts("paused"), fflush(stdout), getchar();
            puts(openat(folder, "a", O_RDONLY) < 0 ? "refused" : "opened");
        }"#;
    let dir = Dir::new();
    dir.file("held.c", source).bash("clang --target=wasm32-wasi held.c -o held.wasm").ok();
    for (flag, wanted) in
        [("--deny-read secrets", "refused\n"), ("--hide secrets", "refused\n"), ("", "opened\n")]
    {
        dir.bash("rm -rf secrets; mkdir stage secrets").ok();
        let mut host = dir.start(&format!("run --allow-write . {flag} held.wasm"));
        host.paused();
        dir.bash("rmdir secrets; mv stage secrets; echo canary > secrets/a").ok();
        host.resume();
        assert_eq!(host.finish().ok(), wanted, "{flag}");
    }
}

#[test]
fn the_files_beside_a_moved_exclusion_stay_themselves() {
    let (flags, change) = ("--allow-write . --deny-read a/b/key", "mv a old; mkdir -p a/b a/c");
    let operations = "write old/b/../mark x then list old then list a then list old/b";
    assert_eq!(after(&project(), "@files", flags, change, operations).0, "ok\nb mark\nb c\n\n");
}

#[test]
fn check_warns_of_an_excluded_file_with_several_links() {
    let dir = project();
    let warnings = || {
        let ran = dir.lockgate("check --allow-read . --deny-read x --deny-write a");
        (ran.ok() + &ran.stderr).matches("hard links").count()
    };
    assert_eq!(warnings(), 0);
    dir.bash("ln x y").ok();
    assert_eq!(warnings(), 1);
}

#[test]
fn the_user_is_told_once_when_a_granted_file_has_been_replaced() {
    let (change, reads) = ("printf new > t; mv t x", "read x then read x");
    let (got, said) = after(&project(), "@files", "--allow-list . --allow-read x", change, reads);
    assert_eq!((&*got, said.matches("x was replaced").count()), ("x\nx\n", 1), "{said}");
    let control = after(&project(), "@files", "--allow-read .", change, reads);
    assert_eq!(control, ("new\nnew\n".into(), String::new()));
}

#[test]
fn a_child_that_loses_a_replaced_file_is_not_told_to_grant_it_again() {
    // Beneath /tmp the private view mounts the old file, which children then keep.
    let [_, dir] = Dir::for_each_place();
    dir.file("x", "x").folder("a");
    let line = "cat x; touch a/ready; until [ -e a/go ]; do sleep 0.02; done; cat x";
    let flags = "--allow-shell --allow-read x --allow-write a --explain";
    let host = dir.start(&format!("run {flags} @pipe -c '{line}'"));
    lockgate_tests::eventually("the child has read the file", || dir.path("a/ready").exists());
    dir.bash("echo new > t; mv t x; touch a/go").ok();
    assert_eq!(host.finish().ends(1, "was replaced during the run").text(), "x");
}
