//! What a guest or a server can make the host hold, and for how long.

use lockgate_tests::Dir;

use super::{API, Site};

#[test]
fn sockets_and_requests_are_counted_and_refunded() {
    let site = Site::new();
    assert_eq!(site.lockgate("run @network hold_sockets").ok(), "128 \"new-socket-limit\"\n");
    let hold = format!("run {API} @network hold_requests http://127.0.0.1:$GRANTED 128");
    assert_eq!(site.lockgate(&hold).ok(), "ErrorCode::ConnectionLimitReached\n");
}

#[test]
fn headers_and_unsent_bodies_share_one_budget() {
    let dir = Dir::new();
    for kind in ["lists", "clones", "set", "append", "paths", "bodies"] {
        dir.lockgate(&format!("run @network hoard {kind} 100")).ok();
        dir.lockgate(&format!("run @network hoard {kind} 1000")).ends(134, "more than 16 MiB");
    }
    dir.lockgate("run @network hoard oversized 1").ends(134, "size of fields exceeds limit");
}

#[test]
fn a_response_with_too_long_a_head_is_an_error() {
    let get = format!("run {API} @network get http://api.test:$GRANTED/long-head");
    assert_eq!(Site::new().lockgate(&get).ok(), "ErrorCode::HttpProtocolError\n");
}

#[test]
fn a_stalled_server_is_ended_by_the_guests_timeouts_or_the_deadline() {
    let site = Site::new();
    let urls = ["stall", "stall-in-body"].map(|path| format!("http://api.test:$GRANTED/{path}"));
    let impatient = site.lockgate(&format!("run {API} @network impatient {}", urls.join(" ")));
    assert_eq!(impatient.ok(), "ErrorCode::ConnectionReadTimeout\n\"the body failed\"\n");
    for url in urls {
        site.lockgate(&format!("run {API} --timeout 300ms @network get {url}")).ends(124, "");
    }
}
