//! Children's connections, through the proxy and by address.

use std::net::UdpSocket;

use lockgate::{Policy, Request, Run};
use lockgate_tests::{Dir, guest, installed};

use super::{API, Site};

const VIEWS: [&str; 2] = ["--private-view auto", "--private-view off"];
const CURL: &str = "curl -sS --fail --cacert ca.pem";

fn for_each_setting(test: impl Fn(&Site, &str)) {
    if !installed(&["curl", "python3"]) {
        return;
    }
    for site in Dir::for_each_user().into_iter().map(Site::in_dir) {
        for view in VIEWS {
            test(&site, &format!("{view} --allow-read ."));
        }
        assert_eq!(site.neighbour.connections(), 0);
    }
}

#[test]
fn curl_reaches_one_port_and_not_its_neighbour() {
    for_each_setting(|site, flags| {
        for (origin, named) in [
            ("http://api.test", "api.test"),
            ("https://api.test", "api.test"),
            ("http://127.0.0.1", "127.0.0.1"),
        ] {
            let refused = format!("{origin}:$NEIGHBOUR/");
            let script = format!(
                "! {CURL} {refused} && ! {CURL} -L {origin}:$GRANTED/to/{refused} && {CURL} {origin}:$GRANTED/"
            );
            let ran = site.shell(&format!("{flags} {API}"), &script);
            assert_eq!(ran.ok(), "hello");
            assert_eq!(site.denials(&ran), [format!("{named}:$NEIGHBOUR")]);
        }
        let ran = site.shell(&format!("{flags} {API}"), "curl -sS http://localhost:$GRANTED/");
        assert_eq!((&*ran.ok(), &*ran.stderr), ("hello", ""));
    });
}

#[test]
fn any_client_reaches_a_granted_address() {
    for_each_setting(|site, flags| {
        let script = "! (: </dev/tcp/127.0.0.1/$NEIGHBOUR) && exec 3<>/dev/tcp/127.0.0.1/$GRANTED \
            && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3";
        let ran = site.shell(&format!("{flags} {API}"), script);
        assert_eq!(ran.ok(), "hello");
        assert_eq!(site.denials(&ran), ["127.0.0.1:$NEIGHBOUR"]);
    });
}

#[test]
fn a_granted_socket_has_no_side_doors() {
    for_each_setting(|site, flags| {
        site.dir.file("side_doors.py", include_str!("side_doors.py"));
        let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = datagrams.local_addr().unwrap();
        let view = flags.split(' ').nth(1).unwrap();
        let script = format!("python3 side_doors.py $GRANTED $NEIGHBOUR {} {view}", address.port());
        let ran = site.shell(&format!("{flags} {API} --allow-net {address}"), &script);
        assert_eq!(ran.ok(), "done\n");
        datagrams.send_to(b"control", address).unwrap();
        assert_eq!(datagrams.recv(&mut [0; 16]).unwrap(), b"control".len());
    });
}

#[test]
fn the_proxy_looks_up_only_granted_names_and_refuses_private_answers() {
    if !installed(&["curl"]) {
        return;
    }
    let site = Site::new();
    let script =
        "curl -s http://secret.test:$GRANTED/ http://api.test:$GRANTED/ http://missing.test/";
    let ran = site.shell("--allow-net api.test --allow-net missing.test", script);
    assert_eq!(site.denials(&ran), ["secret.test:$GRANTED", "127.0.0.1:$GRANTED"]);
    assert!(ran.ok().contains("lockgate: cannot resolve the name"));
    assert_eq!(site.lookups(), ["api.test", "missing.test"]);
    assert_eq!(site.granted.connections(), 0);
}

#[test]
fn the_proxy_passes_messages_on_and_judges_each_request() {
    if !installed(&["curl"]) {
        return;
    }
    let site = Site::new();
    let shell = |script: &str| site.shell(API, script).ok();
    let head = shell("curl -s -U me:secret http://api.test:$GRANTED/echo?a=b").to_lowercase();
    assert!(head.starts_with("get /echo?a=b http/1.1\r\n") && !head.contains("proxy-"), "{head}");
    let upload = "head -c 3000000 /dev/zero | curl -s -T - http://api.test:$GRANTED/count";
    assert_eq!(shell(upload), "3000000");
    let both = shell("curl -s http://api.test:$GRANTED/ http://api.test:$NEIGHBOUR/");
    assert!(both.starts_with("hellolockgate: denied net api.test:"), "{both}");
    let long = "curl -sw %{http_code} -H \"A: $(printf %070000d 0)\" http://api.test:$GRANTED/";
    assert_eq!(shell(long), "431");
    site.shell(&format!("{API} --timeout 1s"), "curl http://api.test:$GRANTED/stall").ends(124, "");
}

#[test]
fn the_proxy_serves_a_limited_number_of_connections() {
    let script = "proxy=${http_proxy#http://}; count=0; \
        while [ $count -lt 300 ] && exec {fd}<>/dev/tcp/${proxy/:/\\/}; do count=$((count + 1)); done; \
        echo $count";
    assert_eq!(Site::new().shell(API, script).ok(), "256\n");
}

#[test]
fn a_rules_grant_is_for_its_children_alone_and_network_true_is_for_all_addresses() {
    if !installed(&["curl"]) {
        return;
    }
    let site = Site::new();
    let rules = "version = 1\nshell = true\n\
        [[run]]\nprogram = 'curl'\nnet = ['127.0.0.1:$GRANTED']\n\
        [[run]]\nname = 'open'\nprogram = 'curl'\nnetwork = true";
    site.dir.file("p.toml", site.expand(rules));
    let run = |guest: &str| site.lockgate(&format!("run --policy p.toml {guest}"));
    assert_eq!(run("@network tcp 127.0.0.1:$GRANTED").ok(), "PermissionDenied\n");
    run("@pipe -c 'curl -s http://127.0.0.1:$GRANTED/'").ends(1, "code 7");
    assert_eq!(site.granted.connections(), 0);
    assert_eq!(run("@pipe curl -s http://127.0.0.1:$GRANTED/").ok(), "hello");
    run("@pipe curl -s http://127.0.0.1:$NEIGHBOUR/").ends(1, "denied net 127.0.0.1:");
    assert_eq!(site.neighbour.connections(), 0);
    assert_eq!(run("@pipe open -s http://127.0.0.1:$NEIGHBOUR/").ok(), "hello");
}

#[test]
fn the_hook_can_approve_a_childs_connection() {
    if !installed(&["curl"]) {
        return;
    }
    let site = Site::new();
    let policy = Policy::builder().shell().net("unused.test").build().unwrap();
    let wanted = Request::Net(site.expand("127.0.0.1:$GRANTED"));
    let script = site.expand("! curl 127.0.0.1:$NEIGHBOUR && curl 127.0.0.1:$GRANTED");
    let run = Run::new(&guest("pipe"), &policy).args(["-c", &script]);
    let run = run.approve(move |request| std::future::ready(request == wanted));
    assert!(run.run().unwrap().success());
    assert_eq!([site.granted.connections(), site.neighbour.connections()], [1, 0]);
}
