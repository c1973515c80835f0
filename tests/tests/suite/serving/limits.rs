//! What one request, and all of them together, may take.

use lockgate_tests::processes::{sleepers, unique_seconds};
use lockgate_tests::serving::Server;
use lockgate_tests::{Dir, Running, eventually, guest_path, target_dir};

use super::{FOR_EVER, for_each_handler, patient_server};

#[test]
fn a_request_beyond_the_limit_gets_503() {
    for_each_handler("--max-requests 2", |server, dir| {
        let mut running = [(); 2].map(|()| server.ask("/say:a/await:go"));
        running.iter_mut().for_each(|client| assert_eq!(client.head().status, 200));
        let refused = server.get("/say:a");
        assert!(refused.status == 503 && refused.head.contains("retry-after: 1"), "{refused:?}");
        dir.file("go", "");
        eventually("there is room", || server.get("/say:a").status == 200);
    });
}

#[test]
fn a_connection_beyond_the_limit_gets_503() {
    let dir = Dir::new();
    let server = patient_server(&dir, "--max-connections 1 @handler");
    let mut first = server.ask("/say:a");
    first.answer().ok();
    assert_eq!(server.get("/say:a").status, 503);
    drop(first);
    eventually("there is room", || server.get("/say:a").status == 200);
}

#[test]
fn a_malformed_or_oversized_head_reaches_no_guest() {
    let dir = Dir::new();
    let server = patient_server(&dir, "@handler");
    let status = |headers: &str| {
        server.connect().send(format!("GET /say:a HTTP/1.1\r\n{headers}\r\n")).head().status
    };
    let padded = |bytes| format!("Host: a\r\nNote: {}\r\n", "x".repeat(bytes));
    assert_eq!([60 << 10, 64 << 10].map(|bytes| status(&padded(bytes))), [200, 431]);
    let repeated = |count| format!("Host: a\r\n{}", "Note: x\r\n".repeat(count));
    assert_eq!([99, 100].map(|count| status(&repeated(count))), [200, 431]);
    assert_eq!(
        ["", "Host: a\r\nHost: b\r\n", "Host: a/b\r\n", "Host: u@a\r\n"].map(status),
        [400; 4]
    );
}

#[test]
fn a_slow_client_is_dropped() {
    let (dir, seconds) = (Dir::new(), unique_seconds());
    let server =
        Server::start(&dir, "--client-timeout 1s --timeout 10m --allow-run sleep @handler");
    let mut silent = server.connect();
    let mut unfinished = server.connect();
    unfinished.send("GET / HTTP/1.1\r\n");
    let mut waiting = server.ask("/sleep:1500/say:patient");
    let mut deaf = server.ask(&format!("/child:{seconds}/flood/{FOR_EVER}"));
    assert_eq!(deaf.head().status, 200);

    assert_eq!([silent.head().status, unfinished.head().status], [0, 0]);
    eventually("the deaf client's child has gone", || sleepers(&seconds) == 0);
    assert_eq!(waiting.answer().ok(), "patient");
}

#[test]
fn one_budget_covers_the_memory_of_all_requests() {
    for_each_handler("--memory-budget 100MiB --max-memory 80MiB", |server, dir| {
        assert_eq!(server.get("/hold:90").status, 500);
        let mut first = server.ask("/hold:60/say:a/await:go");
        assert_eq!(first.head().status, 200);
        assert_eq!(server.get("/hold:60").status, 503);
        server.says("the memory budget of 100.0 MiB");
        let queued: u32 = server.get("/queue:60").ok().parse().unwrap();
        assert!((1..40).contains(&queued), "{queued}");

        dir.file("go", "");
        eventually("the budget is free", || server.get("/hold:60").status == 200);
        eventually("the budget is free", || server.get("/queue:60").body == b"60");
    });
}

#[test]
fn the_budget_and_the_totals_cover_children() {
    let dir = Dir::new();
    // `tail` keeps its whole input, which has no line end, until the pipe closes.
    dir.file("hog", "(head -c 100M /dev/zero; until [ -e go ]; do sleep 0.1; done) | tail | wc -c");
    let serve =
        |flag| patient_server(&dir, &format!("{flag} --allow-read . --allow-run sh @handler"));
    assert_eq!(serve("--memory-budget 64MiB").get("/script:hog").status, 503);
    let limited = serve("--max-total-memory 64MiB");
    assert_eq!(limited.get("/script:hog").status, 500);
    limited.says("its children passed their total-memory");
    dir.file("go", "");
    assert_eq!(serve("--memory-budget 1GiB").get("/script:hog").ok(), "104857600\n");
}

#[test]
fn instances_come_from_a_pool_only_where_that_fits_and_nothing_is_mapped() {
    let dir = Dir::new();
    dir.file("model", "");
    let is_pooled = |setup: &str, flags: &str| {
        let line = format!("{setup} exec \"$0\" serve -v --listen 127.0.0.1:0 {flags} \"$1\"");
        let mut bash = dir.program("bash");
        bash.args(["-c", &line]).arg(target_dir().join("release/lockgate"));
        let server = Server::of(Running::start(bash.arg(guest_path("hello_http"))));
        assert_eq!(server.get("/").ok(), "hello\n");
        server.process.stderr().contains("instances come from a pool")
    };
    assert!(is_pooled("", ""));
    assert!(!is_pooled("", "--allow-map model"));
    assert!(!is_pooled("ulimit -v 100000000;", ""));
}
