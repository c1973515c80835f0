//! What grants mean, judged without connecting to anything.

use lockgate::{Policy, Request, Verdict};
use lockgate_tests::Dir;

#[track_caller]
fn assert_covers(grant: &str, allowed: &str, denied: &str) {
    let policy = Policy::builder().net(grant).build().unwrap();
    for (verdict, destinations) in [(Verdict::Allow, allowed), (Verdict::Deny, denied)] {
        for destination in destinations.split(' ') {
            let decision = policy.check(&Request::Net(destination.into()));
            assert_eq!(decision.verdict, verdict, "{destination} under {grant}");
        }
    }
}

#[test]
fn a_grant_covers_its_host_and_port_and_no_other() {
    assert_covers("a.test:443", "a.test:443 A.TEST.:443 a.test", "a.test:444 b.a.test:443 ba.test");
    assert_covers("a.test", "a.test:1 a.test:65535", "a.test.evil.test:1 a.test@evil.test:1");
    assert_covers("*.a.test", "b.a.test:1 c.b.a.test:1", "a.test:1 ba.test:1 .a.test:1 *.a.test:1");
    assert_covers("bücher.test", "xn--bcher-kva.test:1 BÜCHER.test:1", "bucher.test:1");
    assert_covers("10.0.0.0/8:22", "10.255.0.1:22", "11.0.0.0:22 10.0.0.1:23 a.test:22");
    assert_covers("0.0.0.0/0", "192.0.2.1:1", "a.test:1 [2001:db8::1]:1");
    assert_covers("::/0", "[2001:db8::1]:1", "192.0.2.1:1 [::ffff:192.0.2.1]:1");
    for grant in ["fd00::/8:80", "[fd00::/8]:80", "[fd00::1]:80"] {
        assert_covers(grant, "[fd00::1]:80 [FD00:0::0:1]:80", "[fd00::1]:81 [fc00::1]:80");
    }
    assert_covers("localhost:80", "localhost:80 127.0.0.1:80 [::1]:80", "127.0.0.53:80 [::1]:81");
}

#[test]
fn every_spelling_of_an_address_gets_one_verdict() {
    let spellings = "169.254.169.254:80 2852039166:80 0xa9fea9fe:80 0251.0376.0251.0376:80 \
        169.254.43518:80 169.254.169.254.:80 [::ffff:169.254.169.254]:80 [::ffff:a9fe:a9fe]:80";
    for grant in ["169.254.169.254", "169.254.0.0/16", "::ffff:169.254.0.0/112"] {
        assert_covers(grant, spellings, "169.255.0.1:80");
    }
    assert_covers("*.254.test", "a.254.test:80", spellings);
    assert_covers("127.0.0.1:80", "127.1:80 0.0.0.0:80 0:80 localhost:80", "[::]:80 0:81");
}

#[test]
fn a_malformed_grant_is_an_error_that_shows_the_right_form() {
    let dir = Dir::new();
    let check = |grant: &str| dir.lockgate(&format!("check --allow-net '{grant}'"));
    check("https://api.test/v1").ends(2, "not a URL: write api.test:443");
    for grant in [
        "",
        "*",
        "a*.test",
        "a.*.test",
        "a b",
        "a..test",
        "a.test/v1",
        "me@a.test",
        ":80",
        "8080",
        "10.1",
        "010.0.0.1",
        "a.test:",
        "a.test:0",
        "a.test:65536",
        "a.test:+1",
        "a.test:http",
        "10.0.0.1/8",
        "10.0.0.0/33",
        "[::1",
        "fe80::1%eth0",
        "*.10.0.0.1",
    ] {
        check(grant).ends(2, "write HOST[:PORT], as in example.com:443");
    }
}

#[test]
fn check_and_expect_answer_for_the_network() {
    let dir = Dir::new();
    let policy = |denied: &str| {
        let cases = format!("allow = [['net', 'a.test:443']]\ndeny = [['net', '{denied}']]");
        dir.file("p.toml", format!("version = 1\nnet = ['a.test:443']\n[expect]\n{cases}"));
        dir.lockgate("check --policy p.toml")
    };
    assert!(policy("a.test:80").ok().contains("net       a.test:443  (p.toml:2)"));
    assert!(policy("a.test").ends(1, "").text().contains("1 passed, 1 failed"));
    let denial = dir.lockgate("check --policy p.toml net a.test:80").ends(1, "").text();
    assert!(denial.contains("(p.toml:2); grant it with --allow-net a.test:80"), "{denial}");
    policy("http://b.test/").ends(2, "p.toml:5: a destination is HOST:PORT");
}

#[test]
fn check_warns_of_a_pattern_that_is_matched_literally() {
    let check = |rule: &str| Dir::new().lockgate(&format!("check --allow-run '{rule}'")).ok();
    assert!(check("cat http://host/*").contains("warning: the argument 'http://host/*'"));
    assert!(!check("cat * **").contains("warning: the argument"));
}
