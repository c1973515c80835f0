//! The audit log.

use lockgate_tests::{Dir, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

fn events(dir: &Dir) -> Vec<Value> {
    dir.read("log").lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn format_version_1_has_a_line_for_each_decision_and_each_childs_end() {
    let dir = Dir::new();
    let line = "run --node 1/2 --audit log --allow-shell @probe try load a then try shell 'exit 3'";
    dir.lockgate(line).ok();
    let mut logged = events(&dir);
    for event in &mut logged {
        let fields = event.as_object_mut().unwrap();
        assert!(fields.remove("time").unwrap().as_str().unwrap().ends_with('Z'));
        assert_eq!(["version", "node", "worker"].map(|key| fields.remove(key).unwrap()), [1, 1, 0]);
        assert_eq!(fields.remove("pid").is_some(), fields["event"] == "child-end");
    }
    let shell = ["shell", "exit 3"];
    let expected = json!([
        { "event": "decision", "request": ["read", "a"], "op": "open", "path": dir.path("a"), "verdict": "deny", "rule": "default", "reason": "no read grant covers it" },
        { "event": "decision", "request": shell, "verdict": "allow", "rule": "--allow-shell" },
        { "event": "child-end", "request": shell, "status": "code 3" },
    ]);
    assert_eq!(Value::from(logged), expected);
    dir.lockgate(line).ok();
    assert_eq!(events(&dir).len(), 6, "a second run appends");
}

#[test]
fn lines_are_whole_under_many_workers_and_after_a_kill() {
    let dir = Dir::new();
    dir.file("log", "").lockgate("run -w 8 --audit log @probe repeat 500 try count c").ok();
    assert_eq!(events(&dir).len(), 4000);
    for _ in 0..5 {
        dir.file("log", "").file("a", "");
        let host = dir.start("run -w 8 --audit log --allow-read a @probe repeat 1000000 load a");
        eventually("much is logged", || dir.path("log").metadata().unwrap().len() > 100_000);
        host.signal(Signal::SIGKILL);
        host.finish().ends(-9, "");
        assert!(dir.read("log").ends_with('\n') && events(&dir).len() > 100);
    }
}

#[test]
fn a_request_that_cannot_be_logged_is_denied() {
    let dir = Dir::new();
    let write = |log: &str| {
        dir.lockgate(&format!("run --audit {log} --allow-write out @probe write out/a x"))
    };
    dir.folder("out");
    write("/dev/full").ends(1, "denied: write out/a: the audit log cannot be written");
    write("no/such/log").ends(125, "cannot open the audit log");
    dir.bash("lockgate run --audit log @plain hello > log").ends(125, "would overwrite it");
    assert!(!dir.path("out/a").exists());
    write("log").ok();
}
