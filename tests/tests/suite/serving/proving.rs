//! The policy, the audit log, `--explain` and `--learn` under `serve`.

use lockgate_tests::serving::Server;
use lockgate_tests::{Dir, Ran};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{HANDLERS, patient_server};

fn stop(server: Server) -> Ran {
    server.process.signal(Signal::SIGTERM);
    server.process.finish()
}

#[test]
fn each_audit_line_names_its_request() {
    for (handler, flags) in HANDLERS.into_iter().zip(["--reuse --max-requests 1", ""]) {
        let dir = Dir::new();
        dir.file("open", "text").file("secret", "hidden");
        let grants = "--audit log --allow-read open --allow-run cat";
        let server = patient_server(&dir, &format!("{grants} {flags} @{handler}"));
        let paths = ["/read:open", "/read:secret", "/cat:open"];
        let bodies = paths.map(|path| server.get(&format!("{path}?token=1")).ok());
        assert_eq!(bodies, ["text", "denied", "text"]);
        stop(server).ends(0, "grant it with --allow-read secret");

        let log = dir.read("log");
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut seen = Vec::from_iter(lines.map(|it| (it["serving"].clone(), it["event"].clone())));
        seen.dedup();
        let line = |index: usize, event: &str| {
            (json!({"id": index + 1, "method": "GET", "path": paths[index]}), json!(event))
        };
        let decisions = [0, 1, 2].map(|index| line(index, "decision"));
        assert_eq!(seen, [&decisions[..], &[line(2, "child-end")]].concat());
    }
}

#[test]
fn explain_shows_what_a_child_was_refused() {
    let dir = Dir::new();
    dir.file("secret", "hidden");
    let server = patient_server(&dir, "--fail-on-deny --explain --allow-run cat @handler");
    assert_eq!(server.get("/cat:secret").ok(), "failed");
    stop(server).ends(126, "secret (by cat)");
}

#[test]
fn learn_writes_what_all_requests_used() {
    let dir = Dir::new();
    dir.file("a", "1").file("b", "2").file("unused", "3");
    let server = patient_server(&dir, "--learn p.toml --allow-read . --allow-run cat @handler");
    assert_eq!(["/read:a", "/cat:b"].map(|path| server.get(path).ok()), ["1", "2"]);
    stop(server).ends(0, "wrote p.toml");

    let server = patient_server(&dir, "--policy p.toml @handler");
    let bodies = ["/read:a", "/cat:b", "/read:unused"].map(|path| server.get(path).ok());
    assert_eq!(bodies, ["1", "2", "denied"]);
}

#[test]
fn learn_tolerates_a_denial_only_if_no_request_failed() {
    for (path, is_tolerated) in [("/read:a", true), ("/read:a/trap", false), ("/write:a", false)] {
        let dir = Dir::new();
        dir.file("a", "1");
        let server = patient_server(&dir, "--learn p.toml @handler");
        server.get(path);
        stop(server).ends(0, "wrote p.toml");
        assert_eq!(dir.read("p.toml").contains("tolerate ="), is_tolerated, "{path}");
    }
}
