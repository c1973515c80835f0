//! How the host resolves a name, and chooses among its addresses.

use std::net::{TcpListener, TcpStream};

use nix::sys::socket::{Backlog, listen};

use super::Site;

const LOOPBACK: &str = "--allow-net 127.0.0.0/8";

#[test]
fn a_final_dot_reaches_the_resolver() {
    for (grant, asked, looked_up) in [
        ("api.test", "api.test", "api.test"),
        ("api.test", "api.test.", "api.test."),
        ("api.test.", "api.test", "api.test."),
        ("*.test.", "api.test", "api.test."),
    ] {
        let site = Site::new();
        let flags = format!("{LOOPBACK} --allow-net {grant}");
        for attempt in [format!("tcp {asked}:$GRANTED"), format!("get http://{asked}:$GRANTED/")] {
            assert_eq!(site.lockgate(&format!("run {flags} @network {attempt}")).ok(), "hello\n");
        }
        let tunnel = format!("CONNECT {asked}:$GRANTED HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n");
        assert!(site.through_proxy(&flags, &tunnel).ends_with("hello<end>"));
        assert_eq!(site.lookups(), [looked_up; 3], "{asked} under {grant}");
    }
}

#[test]
fn a_resolvers_errors_are_told_apart() {
    let names = "api.test missing.test flaky.test broken.test other.example";
    let ran = Site::new().lockgate(&format!("run --allow-net *.test @network resolve {names}"));
    let expected = "found name-unresolvable temporary-resolver-failure permanent-resolver-failure \
        access-denied";
    assert_eq!(ran.ok().trim_end().replace('\n', " "), expected);
}

#[test]
fn addresses_that_never_answer_are_raced_and_not_waited_for() {
    let site = Site::new();
    // A listener whose queue is full drops each new attempt.
    let silent = TcpListener::bind(("127.0.0.2", site.granted.port)).unwrap();
    listen(&silent, Backlog::new(0).unwrap()).unwrap();
    let _queued = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let flags = format!("--timeout 30s {LOOPBACK} --allow-net many.test");
    let ran = site.lockgate(&format!("run {flags} @network get http://many.test:$GRANTED/"));
    assert_eq!(ran.ok(), "hello\n");
}
