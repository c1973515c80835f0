//! A guest's own sockets and HTTP requests.

use std::sync::{Arc, Mutex};

use lockgate::{Output, Policy, Request, Run};
use lockgate_tests::{guest, installed};
use serde_json::{Value, json};

use super::{API, Site};

#[test]
fn no_other_grant_gives_a_guest_the_network() {
    let site = Site::new();
    let others = "--allow-shell --dir . --allow-cpu-info";
    for (attempt, refusal) in [
        ("tcp 127.0.0.1:$GRANTED", "PermissionDenied\n"),
        ("get http://127.0.0.1:$GRANTED/", "ErrorCode::HttpRequestDenied\n"),
    ] {
        let ran = site.lockgate(&format!("run {others} @network {attempt}"));
        ran.ends(0, &site.expand("grant it with --allow-net 127.0.0.1:$GRANTED"));
        assert_eq!(ran.text(), refusal);
    }
    assert_eq!(site.granted.connections(), 0);
    let granted = "run --allow-net 127.0.0.1:$GRANTED @network tcp 127.0.0.1:$GRANTED";
    assert_eq!(site.lockgate(granted).ok(), "hello\n");
}

#[test]
fn a_socket_reaches_one_port_and_not_its_neighbour() {
    let site = Site::new();
    for host in ["api.test", "127.0.0.1", "localhost", "0x7f.1", "2130706433"] {
        let attempts = format!("{host}:$GRANTED {host}:$NEIGHBOUR {host}:$NEIGHBOUR");
        let ran = site.lockgate(&format!("run {API} @network tcp {attempts}"));
        assert_eq!(ran.ok(), "hello\nPermissionDenied\nPermissionDenied\n", "{host}");
        let named = if host.starts_with(char::is_alphabetic) { host } else { "127.0.0.1" };
        assert_eq!(site.denials(&ran), [format!("{named}:$NEIGHBOUR")]);
    }
    assert_eq!(site.neighbour.connections(), 0);
}

#[test]
fn a_request_reaches_one_port_and_not_its_neighbour_even_by_a_redirect() {
    let site = Site::new();
    for origin in ["http://api.test", "https://api.test", "http://localhost", "http://127.1"] {
        let attempts = ["$GRANTED", "$NEIGHBOUR"]
            .map(|port| format!("{origin}:{port}/ {origin}:$GRANTED/to/{origin}:{port}/"));
        let ran = site.lockgate(&format!("run {API} @network get {}", attempts.join(" ")));
        assert_eq!(ran.ok(), "hello\n".repeat(2) + &"ErrorCode::HttpRequestDenied\n".repeat(2));
        assert_eq!(site.denials(&ran).len(), 1, "{}", ran.stderr);
    }
    assert_eq!(site.neighbour.connections(), 0);
}

#[test]
fn a_request_carries_its_body_and_checks_the_certificate() {
    let site = Site::new();
    let post = format!("run {API} @network post https://api.test:$GRANTED/count 3000000");
    assert_eq!(site.lockgate(&post).ok(), "3000000\n");
    let get =
        |url: &str| site.lockgate(&format!("run {API} --allow-net *.test @network get {url}"));
    let head = get("http://api.test:$GRANTED/echo?a=b").ok();
    assert!(
        head.starts_with(&site.expand("GET /echo?a=b HTTP/1.1\r\nhost: api.test:$GRANTED\r\n"))
    );
    assert_eq!(get("https://other.test:$GRANTED/").ok(), "ErrorCode::TlsCertificateError\n");
    assert!(get("https://missing.test/").ok().starts_with("ErrorCode::DnsError"));
    super::server::issue_certificate(&site.dir);
    assert_eq!(get("https://api.test:$GRANTED/").ok(), "ErrorCode::TlsCertificateError\n");
}

#[test]
fn a_name_does_not_grant_the_private_address_behind_it() {
    let site = Site::new();
    for attempt in ["tcp api.test:$GRANTED", "get http://api.test:$GRANTED/"] {
        let ran = site.lockgate(&format!("run --allow-net api.test @network {attempt}"));
        ran.ends(0, "api.test resolves to this loopback address");
        assert_eq!(site.denials(&ran), ["127.0.0.1:$GRANTED"]);
    }
    assert_eq!(site.granted.connections(), 0);
}

#[test]
fn only_granted_names_are_looked_up_and_each_once() {
    let site = Site::new();
    let run = |attempt: &str| site.lockgate(&format!("run {API} @network {attempt}"));
    let ran = run("look_up secret.test secret.api.test localhost");
    assert_eq!(ran.ok(), "no address\nno address\n127.0.0.1\n");
    assert_eq!(site.denials(&ran), ["secret.test", "secret.api.test"]);
    run("get http://secret.test:$GRANTED/ http://api.test:$NEIGHBOUR/").ok();
    assert_eq!(site.lookups(), [""; 0]);
    assert_eq!(run("get http://API.test.:$GRANTED/").ok(), "hello\n");
    assert_eq!(run("tcp api.test:$GRANTED").ok(), "hello\n");
    assert_eq!(site.lookups(), ["api.test.", "api.test"]);
}

#[test]
fn a_guest_has_no_udp_and_cannot_listen() {
    Site::new().lockgate("run --allow-net localhost @network side_doors").ok();
}

#[test]
fn each_connection_is_audited_first() {
    let site = Site::new();
    let attempts = "get http://api.test:$GRANTED/ http://api.test:$NEIGHBOUR/";
    site.lockgate(&format!("run {API} --audit /dev/full @network {attempts}")).ok();
    assert_eq!(site.granted.connections(), 0);
    site.lockgate(&format!("run {API} --audit log @network {attempts}")).ok();
    let log = site.dir.read("log");
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let expected = [
        ("allow", "api.test:$GRANTED"),
        ("allow", "127.0.0.1:$GRANTED"),
        ("deny", "api.test:$NEIGHBOUR"),
    ];
    assert_eq!(
        Vec::from_iter(events.map(|event| json!([event["verdict"], event["request"]]))),
        expected.map(|(verdict, place)| json!([verdict, ["net", site.expand(place)]]))
    );
}

#[test]
fn the_hook_is_asked_once_for_each_destination() {
    let site = Site::new();
    for (scenario, form) in [("tcp", "127.0.0.1:PORT"), ("get", "http://127.0.0.1:PORT/")] {
        let ports = ["$GRANTED", "$NEIGHBOUR", "$GRANTED"];
        let attempts = ports.map(|port| site.expand(&form.replace("PORT", port)));
        let wanted = Request::Net(site.expand("127.0.0.1:$GRANTED"));
        let (asked, stdout) = (Arc::new(Mutex::new(Vec::new())), Output::capture(1000));
        let log = asked.clone();
        let run = Run::new(&guest("network"), &Policy::builder().build().unwrap());
        let run = run.args([scenario]).args(attempts).stdout(&stdout).approve(move |request| {
            log.lock().unwrap().push(request.clone());
            let is_wanted = request == wanted;
            async move {
                tokio::task::yield_now().await;
                is_wanted
            }
        });
        assert!(run.run().unwrap().success());
        assert_eq!(String::from_utf8(stdout.take()).unwrap().matches("hello").count(), 2);
        assert_eq!(asked.lock().unwrap().len(), 2);
    }
    assert_eq!(site.neighbour.connections(), 0);
}

#[test]
fn javascripts_fetch_reaches_one_port_and_not_its_neighbour() {
    if !installed(&["jco"]) {
        return;
    }
    let world = "package wasi:cli@0.2.0; interface run { run: func() -> result; } \
        interface environment { get-arguments: func() -> list<string>; } \
        world fetch { import environment; export run; }";
    let build =
        format!("echo '{world}' > fetch.wit; jco componentize fetch.js -w fetch.wit -o built.wasm");
    let guest = super::built_once("fetch.js", include_str!("fetch.js"), &build);
    let site = Site::new();
    let urls = "https://api.test:$GRANTED/ https://api.test:$NEIGHBOUR/";
    // More requests than may be open at once, to show that each gives its place back.
    let many = "http://localhost:$GRANTED/ ".repeat(150);
    let ran = site.lockgate(&format!("run {API} {guest} {urls} {many}"));
    assert_eq!(ran.ok(), "hello\nfailed\n".to_owned() + &"hello\n".repeat(150));
    assert_eq!(site.denials(&ran), ["api.test:$NEIGHBOUR"]);
    assert_eq!(site.lockgate(&format!("run {guest} {urls}")).ok(), "failed\nfailed\n");
    assert_eq!(site.neighbour.connections(), 0);
}
