//! What `--hide` keeps from children.

use std::fs;

use lockgate::{Approval, Output, Policy, Request, Run};
use lockgate_tests::{Dir, Ran, eventually, guest, installed, repository};

use super::hidden::{FLAGS, project};

fn shell(dir: &Dir, flags: &str, line: &str) -> Ran {
    dir.lockgate(&format!("run --allow-shell {flags} @pipe -c '{line}'"))
}

#[test]
fn nothing_that_a_child_does_uncovers_a_match() {
    let attempts = [
        "cat .env",
        "cat src/.env.local",
        "cat a/b/id.key",
        "cat secrets/s",
        "cat to-env",
        "cat src/linked.key",
        "cat store/real",
        "ln .env copy && cat copy",
        "mv .env moved && cat moved",
        "mv conf other && cat other/token",
    ];
    let line = attempts.map(|attempt| format!("{attempt} 2>/dev/null; echo")).join("; ");
    let line = format!("{line}; cat src/main plain/token; echo > /dev/null");
    for (flags, each) in [(FLAGS, "\n"), ("--allow-write .", "secret\n")] {
        for dir in Dir::for_each_place() {
            project(&dir);
            assert_eq!(shell(&dir, flags, &line).ok(), each.repeat(attempts.len()) + "mainopen");
        }
    }
}

#[test]
fn each_child_is_kept_from_what_matches_when_it_starts() {
    let dir = Dir::new();
    dir.file("old/deep/plain", "plain").file("gone.key", "").link("dangling.key", "nowhere");
    // A listing is used again only if its folder had been at rest.
    let made = std::time::Instant::now();
    eventually("the folders are at rest", || made.elapsed().as_millis() > 100);
    let steps = "run touch /tmp/kept then pause then try run cat old/deep/plain then try run cat old/deep/late.key \
        then run sh -c 'echo own > own.key; cat own.key' then try run cat own.key";
    let flags = "--allow-write . --hide *.key --allow-run 'touch **' --allow-run 'cat **' --allow-run 'sh **'";
    let mut host = dir.start(&format!("run {flags} @probe {steps}"));
    host.paused();
    dir.file("old/deep/late.key", "secret");
    fs::remove_file(dir.path("gone.key")).unwrap();
    host.resume();
    let printed = host.finish().ok();
    assert!(printed.contains("plain") && !printed.contains("secret"), "{printed}");
    assert_eq!(printed.matches("own\n").count(), 1, "{printed}");
}

#[test]
fn a_lasting_sandbox_follows_the_matches_and_keeps_its_temporary_files() {
    let dir = Dir::new();
    dir.file("p.toml", "version = 1\nread = ['.']\nhide = ['*.key']").file("first.key", "secret");
    let sandbox = lockgate::Sandbox::new(&Policy::from_file(dir.path("p.toml")).unwrap()).unwrap();
    let printed = |line: &str| {
        let line = format!("cd {}; {line}", dir.path("").display());
        String::from_utf8(sandbox.command("bash").args(["-c", &line]).output().unwrap().stdout)
            .unwrap()
    };
    assert_eq!(printed("printf kept > $TMPDIR/t; cat first.key"), "");
    dir.file("sub/late.key", "secret").file("sub/plain", "plain");
    assert_eq!(printed("cat $TMPDIR/t first.key sub/*"), "keptplain");
    // An editor saves one match, and another goes.
    dir.bash("echo secret > t; mv t sub/late.key; rm first.key").ok();
    assert_eq!(printed("cat $TMPDIR/t sub/*"), "keptplain");
}

#[test]
fn a_folder_that_cannot_be_searched_is_hidden_whole() {
    for dir in Dir::for_each_user() {
        dir.file("closed/a.key", "secret").bash("chmod 100 closed").ok();
        let line = "chmod 700 closed; cat closed/a.key; true";
        assert_eq!(shell(&dir, "--allow-write . --hide *.key", line).ok(), "");
        assert_eq!(shell(&dir, "--allow-write .", line).ok(), "secret");
    }
}

#[test]
fn no_child_starts_where_the_matches_cannot_be_covered() {
    let dir = Dir::new();
    let flags = "--allow-read . --hide *.key --private-view off";
    shell(&dir, flags, "true").ok();
    shell(dir.file("0.key", ""), flags, "true").ends(1, "(--hide '*.key') holds for children only");

    (1..2000).for_each(|number| _ = dir.file(&format!("{number}.key"), "secret"));
    assert_eq!(shell(&dir, "--allow-read . --hide *.key", "cat *.key 2>/dev/null; true").ok(), "");
    dir.file("one-more.key", "");
    shell(&dir, "--allow-read . --hide *.key", "true").ends(1, "more than 2000 matches");
    dir.lockgate("run --allow-read . --hide *.key @files list .").ok();
}

#[test]
fn an_approval_can_bring_patterns() {
    let dir = Dir::new();
    dir.file("a.key", "secret").file("hiding.toml", "version = 1\nhide = ['*.key']");
    let (policy, key) = (Policy::builder().read(dir.path("")).build().unwrap(), dir.path("a.key"));
    let hiding = Policy::from_file(dir.path("hiding.toml")).unwrap();
    for (approval, wanted) in
        [(Approval::Allow, 1), (Approval::Once(hiding.clone()), 0), (Approval::Always(hiding), 0)]
    {
        let stdout = Output::capture(1000);
        let run =
            Run::new(&guest("probe"), &policy).args(["try", "run", "cat", key.to_str().unwrap()]);
        let run = run
            .stdout(&stdout)
            .approve_with(move |_: Request| std::future::ready(approval.clone()));
        assert!(run.run().unwrap().success());
        assert_eq!(String::from_utf8(stdout.take()).unwrap().matches("secret").count(), wanted);
    }
}

#[test]
fn the_manuals_recipe_lets_an_agent_commit_without_the_secrets() {
    if !installed(&["git"]) {
        return;
    }
    let page = fs::read_to_string(repository().join("docs/files.md")).unwrap();
    let recipe = page.split("```").find_map(|block| block.strip_prefix("sh\n# agent\n")).unwrap();
    let commit = "git -c user.name=User -c user.email= commit -qm";
    for dir in Dir::for_each_place() {
        dir.file("code", "old").file(".env", "secret").file("deploy/id.key", "secret");
        dir.bash(&format!(
            "git init -q; cp @pipe pipe.wasm; git add code; {commit} First; echo new > code"
        ))
        .ok();
        let follow = |recipe: &str| {
            dir.file("../recipe", recipe).bash("PATH=$(dirname lockgate ):$PATH; . ../recipe")
        };

        let (_, unprepared) = recipe.split_once('\n').unwrap();
        follow(unprepared).ends(1, "Permission denied");
        follow(recipe).ok();
        assert_eq!(dir.bash("git show --name-only --format=%s").ok(), "Work\n\ncode\npipe.wasm\n");
        let attempts = "cat .env deploy/id.key || echo > .git/hooks/pre-commit || git config a.b c || echo refused";
        let (flags, _) = recipe.split_once("-c 'git add").unwrap();
        assert_eq!(follow(&format!("{flags} -c '{attempts}'")).ok(), "refused\n");

        dir.bash(&format!("git add -f deploy/id.key; {commit} Oops")).ok();
        let ran = follow(recipe);
        assert_eq!((ran.code, &*ran.stderr), (1, ""), "a committed secret stops the recipe");
    }
}
