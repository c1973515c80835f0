//! What watching says of children.

use lockgate_tests::{Dir, Ran, installed};
use serde_json::Value;

use super::{assert_caught, fill, project, shell};

fn denials(ran: &Ran) -> Vec<&str> {
    ran.stderr.lines().filter_map(|line| line.strip_prefix("lockgate: denied ")).collect()
}

#[test]
fn each_refusal_is_named_once_with_a_grant_that_lifts_it() {
    for (view, dir) in [("auto", project()), ("off", project())] {
        dir.script("bin/tool", "#!/bin/sh\n").folder("out").file("elsewhere/old", "");
        for (script, denial, grant) in [
            ("cat data/a.txt", "read data/a.txt (by cat)", "--allow-read data/a.txt"),
            ("cd out; cat ../.env", "read out/../.env (by cat)", "--allow-read .env"),
            ("shopt -s failglob; : data/*", "list data (by bash)", "--allow-list data"),
            (": > elsewhere/new", "write elsewhere/new (by bash)", "--allow-write elsewhere"),
            (": >> data/b.txt", "write data/b.txt (by bash)", "--allow-write data/b.txt"),
            ("chmod 600 .env", "write .env (by chmod)", "--allow-write .env"),
            ("unlink elsewhere/old", "write elsewhere/old (by unlink)", "--allow-write elsewhere"),
            ("env bin/tool", "exec bin/tool (by env)", "--allow-exec bin/tool"),
        ] {
            // Beneath `/tmp`, the view would otherwise hide a file from a program that tests for it.
            let visible = if denial.starts_with("list") { "" } else { "--allow-list ." };
            let flags = format!(
                "--private-view {view} --allow-shell --allow-write out {visible} --explain"
            );
            let refused = shell(&dir, &flags, &format!("({script}) || ({script})"));
            let named =
                Vec::from_iter(denials(&refused).into_iter().filter(|it| it.starts_with(denial)));
            assert!(refused.code == 1 && named.len() == 1, "{view} {script}: {}", refused.stderr);
            assert!(named[0].ends_with(&format!("grant it with {grant}")), "{}", named[0]);
            let granted = shell(&dir, &format!("{flags} {grant}"), script);
            assert!(!granted.ends(0, "").stderr.contains(denial), "{}", granted.stderr);
        }
    }
}

#[test]
fn what_needs_no_grant_is_not_reported() {
    for dir in Dir::for_each_user().into_iter().map(fill) {
        for view in ["auto", "off"] {
            let script = "cat missing /etc/passwd /dev/stdin <(:) > $TMPDIR/a; cp /bin/true $TMPDIR; $TMPDIR/true";
            let flags = format!("--private-view {view} --allow-shell --allow-list . --explain");
            let ran = shell(&dir, &flags, script);
            let unexpected =
                denials(ran.ends(0, "")).into_iter().find(|it| !it.starts_with("read /proc/"));
            assert_eq!(unexpected, None);
        }
    }
}

#[test]
fn addresses_calls_and_interpreters_are_named() {
    if !installed(&["curl", "unshare"]) {
        return;
    }
    let dir = project();
    dir.script("tools/interpreter", "#!/bin/sh\n").script("out/script", "#!tools/interpreter\n");
    let script = "curl -s https://a.test/; unshare -U true; env out/script";
    let ran = shell(&dir, "--allow-shell --allow-write out --fail-on-deny", script);
    assert_caught(
        &ran,
        "net a.test:443 (by curl): no net grant covers it; grant it with --allow-net",
    );
    assert_caught(&ran, "call unshare (by unshare)");
    assert_caught(&ran, "exec tools/interpreter (by env)");
}

#[test]
fn no_grant_is_offered_for_a_childs_own_proc() {
    let flags = "--private-view off --allow-shell --fail-on-deny";
    let ran = shell(&project(), flags, "cat /proc/self/maps");
    assert_caught(&ran, "read /proc/self/maps (by cat): a child can read its own /proc only in");
    assert!(!ran.stderr.contains("--allow-read"), "{}", ran.stderr);
}

#[test]
fn an_exclusion_is_named() {
    let dir = project();
    let flags = "--allow-shell --allow-write . --deny-read .env --deny-read data --fail-on-deny";
    let ran = shell(&dir, flags, "cat .env data/a.txt");
    assert_caught(&ran, "read .env (by cat)");
    assert_caught(&ran, "read data/a.txt (by cat)");
    assert!(ran.stderr.contains("(--deny-read .env)") && ran.stdout.is_empty(), "{}", ran.stderr);
}

#[test]
fn the_audit_log_has_descendants_only_while_they_are_watched() {
    let dir = project();
    let logged = |flags: &str| {
        shell(
            dir.file("log", ""),
            &format!("--allow-shell --audit log {flags}"),
            "env cat .env; :",
        )
        .ok();
        let log = dir.read("log");
        let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let events = events.filter(|event| event["child"]["rule"] == "--allow-shell");
        let line =
            |it: Value| format!("{} {} {}", it["child"]["program"], it["verdict"], it["request"]);
        Vec::from_iter(events.map(line).filter(|it| it.contains("exec") || it.contains(".env")))
    };
    assert_eq!(logged(""), [""; 0]);
    let expected = [
        r#""bash" "allow" ["exec","/usr/bin/env"]"#,
        r#""env" "allow" ["exec","/usr/bin/cat"]"#,
        r#""cat" "deny" ["read",".env"]"#,
    ];
    assert_eq!(logged("--explain"), expected);
}

#[test]
fn may_run_applies_to_its_own_rule_while_children_are_watched() {
    let dir = project();
    dir.file("p.toml", "version = 1\nshell = true\nmay-run = ['env']\n[[run]]\nprogram = 'env'\nmay-run = ['uname']");
    let run = |rest: &str| dir.lockgate(&format!("run --policy p.toml {rest}"));
    run("--explain @pipe -c 'env uname'").ends(1, "grant it with uname in `may-run`");
    assert_eq!(run("--explain @pipe env uname").ok(), "Linux\n");
    run("--explain @pipe env true").ends(1, "denied exec /usr/bin/true");
    assert_eq!(run("@pipe -c 'env uname'").ok(), "Linux\n");
    dir.lockgate("check --policy p.toml exec uname").ok();
    dir.lockgate("check --policy p.toml exec true").ends(1, "");
}

#[test]
fn a_failed_run_whose_child_failed_mentions_the_flag_once() {
    let dir = project();
    let mentions = |line: &str| {
        dir.lockgate(&format!("run --allow-shell {line}")).stderr.matches("--explain").count()
    };
    assert_eq!(mentions("-w 2 --keep-going @pipe -c 'cat .env'"), 1);
    assert_eq!(mentions("--explain @pipe -c 'cat .env'"), 0);
    assert_eq!(mentions("@probe try shell 'cat .env'"), 0);
    assert_eq!(mentions("@probe shell true then load .env"), 0);
}
