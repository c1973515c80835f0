//! What is excluded stays out of reach, and all else stays usable.

use std::fs;

use lockgate_tests::Dir;

use super::{GUESTS, expect, results};

const FLAGS: &str = "--allow-write . --deny-read .env --deny-write .git/hooks";

fn project(dir: &Dir) {
    dir.file(".env", "secret").file(".git/hooks/pre-commit", "hook").file(".git/HEAD", "main");
    dir.file("src/a", "a").link("to-env", ".env").link("to-hooks", ".git/hooks");
    fs::hard_link(dir.path(".env"), dir.path("src/old-link")).unwrap();
}

#[test]
fn all_else_in_the_project_stays_usable() {
    let operations = [
        "write new x",
        "rename new newer",
        "remove newer",
        "write .git/HEAD x",
        "write .git/lock x",
        "rename .git/lock .git/index",
        "mkdirs .git/objects/ab",
        "rename src lib",
        "remove to-env",
    ];
    expect(project, FLAGS, &operations.map(|operation| (operation, "ok")));
    let cases = [("read .git/hooks/pre-commit", "hook"), ("list .", ".git src to-env to-hooks")];
    expect(project, FLAGS, &cases);
}

#[test]
fn no_link_rename_or_removal_gets_round_an_exclusion() {
    let attempts = [
        "read .env",
        "stat .env",
        "write .env x",
        "read to-env",
        "read src/../.env",
        "read $PWD/.env",
        "read src/old-link",
        "link .env copy",
        "rename .env moved",
        "rename src/a .env",
        "remove .env",
        "write .git/hooks/pre-commit x",
        "write .git/hooks/new x",
        "write to-hooks/new x",
        "touch .git/hooks/pre-commit",
        "link .git/hooks/pre-commit copy",
        "remove .git/hooks/pre-commit",
        "rename .git/hooks .git/old",
        "rename .git g",
        "rename src/a .git/hooks/a",
        "symlink ../../src/a .git/hooks/a",
        "mkdirs .git/hooks/sub",
    ];
    expect(project, FLAGS, &attempts.map(|attempt| (attempt, "PermissionDenied")));
    for attempt in attempts {
        let dir = Dir::new();
        project(&dir);
        let control = results(&dir, "@files", "--allow-write .", attempt);
        assert!(["ok", "secret", "6"].contains(&&*control[0]), "{attempt}: {control:?}");
    }
    expect(project, FLAGS, &[("symlink .env fresh", "ok"), ("read fresh", "PermissionDenied")]);
}

#[test]
fn an_exclusion_that_was_named_through_a_link_keeps_that_link() {
    let cases =
        [("remove to-hooks", "PermissionDenied"), ("rename src/a to-hooks", "PermissionDenied")];
    expect(project, "--allow-write . --deny-write to-hooks", &cases);
}

#[test]
fn an_excluded_folder_does_not_tell_what_is_in_it() {
    let attempts = [
        "read .git/HEAD",
        "read .git/none",
        "read .git/hooks/../../src/a",
        "read .git/none/../../src/a",
    ];
    expect(
        project,
        "--allow-read . --deny-read .git",
        &attempts.map(|it| (it, "PermissionDenied")),
    );
}

#[test]
fn exclusions_beat_narrower_grants_for_loaders_and_check_too() {
    let dir = Dir::new();
    project(&dir);
    let flags = format!("{FLAGS} --allow-read .env --allow-write .git/hooks/pre-commit");
    for (attempt, request) in [
        ("load .env", "read .env"),
        ("read to-env", "read to-env"),
        ("write .git/hooks/pre-commit x", "write .git/hooks/pre-commit"),
    ] {
        dir.lockgate(&format!("run {flags} @probe {attempt}")).ends(1, "(--deny-");
        dir.lockgate(&format!("check {flags} {request}")).ends(1, "");
        dir.lockgate(&format!("check --allow-write . {request}")).ok();
    }
    dir.lockgate("check --deny-read missing").ends(2, "missing: No such file");
}

#[test]
fn workers_that_rename_cannot_lead_others_to_an_exclusion_or_out_of_a_grant() {
    let swaps = "rename in/real in/d and read in/d/f and rename in/d in/real \
        and rename in/to-private in/d and read in/d/f and write in/d/f changed and rename in/d in/to-private \
        and rename in/to-outside in/d and read in/d/f and rename in/d in/to-outside \
        and rename in/plain in/f and read in/f and rename in/f in/plain \
        and rename in/to-file in/f and read in/f and rename in/f in/to-file";
    let race = |guest: &str, flags: &str| {
        let dir = Dir::new();
        dir.file("in/real/f", "changed")
            .file("in/plain", "changed")
            .file("in/private/f", "canary")
            .file("outside/f", "canary");
        dir.link("in/to-private", "private")
            .link("in/to-outside", "../outside")
            .link("in/to-file", "private/f");
        let seen = results(&dir, guest, flags, &format!("repeat 300 {swaps}")).join(" ");
        (seen.contains("canary"), dir.read("in/private/f") + &dir.read("outside/f"))
    };
    for guest in GUESTS {
        let outcome = race(guest, "-w 4 --allow-write in --deny-read in/private");
        assert_eq!(outcome, (false, "canarycanary".into()));
        assert_eq!(race(guest, "--allow-write ."), (true, "changedcanary".into()));
    }
}
