//! The proxy on the wire, by RFC 9110 and RFC 9112.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::time::Duration;

use lockgate_tests::installed;
use nix::libc::linger;
use nix::sys::socket::{MsgFlags, send, setsockopt, sockopt};

use super::server::{read_head, scripted};
use super::{API, Site};

const LOOPBACK: &str = "--allow-net 127.0.0.1";
/// Opens a connection to the proxy as descriptor 3.
const OPEN: &str = "proxy=${http_proxy#http://}; exec 3<>/dev/tcp/${proxy/:/\\/}";
const PYTHON: &str = "import os, socket
host, port = os.environ['http_proxy'][7:].split(':')
def send(text):
    proxy = socket.create_connection((host, int(port)))
    proxy.sendall(text.encode())
    return proxy
";

impl Site {
    /// Sends `message` to the proxy from a child. It returns all that comes back, and then `<end>`
    /// or `<reset>`.
    pub fn through_proxy(&self, flags: &str, message: &str) -> String {
        self.dir.file("message", self.expand(message));
        let script =
            format!("{OPEN}; cat message >&3; cat <&3 && printf '<end>' || printf '<reset>'");
        self.shell(&format!("--allow-read message {flags}"), &script).ok()
    }

    fn python(&self, program: &str) -> String {
        self.dir.file("client.py", format!("{PYTHON}{program}"));
        self.shell(&format!("--allow-read client.py {LOOPBACK}"), "python3 client.py").ok()
    }
}

fn get(port: u16, headers: &str) -> String {
    format!("GET http://127.0.0.1:{port}/ HTTP/1.1\r\nHost: a\r\n{headers}\r\n")
}

fn tunnel(port: u16) -> String {
    format!("CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n")
}

/// A server that answers each head with `response`, and closes.
fn answering(response: impl Into<String>) -> u16 {
    let response = response.into();
    scripted(move |stream| read_head(stream).and_then(|_| stream.write_all(response.as_bytes())))
}

fn reset_on_close(stream: &TcpStream) -> io::Result<()> {
    Ok(setsockopt(stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?)
}

#[test]
fn a_reset_stays_a_reset_and_an_end_stays_an_end() {
    let site = Site::new();
    for (resets, ending) in [(false, "<end>"), (true, "<reset>")] {
        let port = scripted(move |stream| {
            read_head(stream)?;
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nhalf")?;
            if resets { reset_on_close(stream) } else { Ok(()) }
        });
        let old = format!("GET http://127.0.0.1:{port}/ HTTP/1.0\r\n\r\n");
        for message in [get(port, "Connection: close\r\n"), tunnel(port) + &old, old] {
            let answer = site.through_proxy(LOOPBACK, &message);
            assert!(answer.ends_with(ending), "{message}{answer}");
            assert!(resets || answer.contains("half"), "{message}{answer}");
        }
    }
}

#[test]
fn a_bulk_transfer_arrives_whole_and_keeps_its_ending() {
    let site = Site::new();
    let body = "0123456789".repeat(500_000);
    for (resets, ending) in [(false, "<end>"), (true, "<reset>")] {
        let sent = body.clone();
        let port = scripted(move |stream| {
            stream.write_all(sent.as_bytes())?;
            send(stream.as_raw_fd(), b"!", MsgFlags::MSG_OOB)?;
            stream.write_all(sent.as_bytes())?;
            if resets { reset_on_close(stream) } else { Ok(()) }
        });
        let answer = site.through_proxy(LOOPBACK, &tunnel(port));
        let received = answer.split_once("\r\n\r\n").unwrap().1.strip_suffix(ending).unwrap();
        assert!(
            body.repeat(2).starts_with(received) && (resets || received.len() == 2 * body.len())
        );
    }
}

#[test]
fn a_clients_reset_reaches_the_server() {
    if !installed(&["python3"]) {
        return;
    }
    let (report, ending) = mpsc::channel();
    let port = scripted(move |stream| {
        let result = stream.read_to_end(&mut Vec::new());
        report.send(result.map_err(|error| error.kind())).map_err(io::Error::other)
    });
    Site::new().python(&format!(
        "proxy = send({:?}); proxy.recv(999)\n\
        proxy.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b'\\1' + bytes(7)); proxy.close()",
        tunnel(port)
    ));
    assert_eq!(ending.recv().unwrap(), Err(io::ErrorKind::ConnectionReset));
}

#[test]
fn each_pipelined_request_is_judged_and_goes_to_its_own_server() {
    let site = Site::new();
    let other = answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nother");
    let message = [
        get(site.granted.port, ""),
        get(site.neighbour.port, "Authorization: for-the-neighbour\r\n"),
        get(site.granted.port, ""),
        // This server closes, and so in the end does the proxy.
        get(other, ""),
    ];
    let flags = format!("{API} --allow-net 127.0.0.1:{other}");
    let answer = site.through_proxy(&flags, &message.concat());
    let answers = Vec::from_iter(answer.split("HTTP/1.1 ").skip(1));
    assert_eq!(Vec::from_iter(answers.iter().map(|it| &it[..3])), ["200", "403", "200", "200"]);
    assert!(answers[2].ends_with("hello") && answers[3].ends_with("other<end>"), "{answer}");
    assert_eq!([site.granted.connections(), site.neighbour.connections()], [1, 0]);
}

#[test]
fn headers_for_one_hop_go_no_further() {
    let site = Site::new();
    let message = "OPTIONS http://me:secret@api.test:$GRANTED/echo?a HTTP/1.1\r\nHost: elsewhere\r\n\
        Connection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 1\r\nUpgrade: h2c\r\n\
        Proxy-Authorization: a\r\nMax-Forwards: 5\r\nx-KEPT: 1\r\n\r\n";
    let answer = site.through_proxy(API, message);
    let mut received = Vec::from_iter(answer.split("\r\n\r\n").nth(1).unwrap().lines());
    received.sort();
    let expected = "Host: api.test:$GRANTED|Max-Forwards: 4|OPTIONS /echo?a HTTP/1.1|Via: 1.1 lockgate|x-KEPT: 1";
    assert_eq!(received.join("|"), site.expand(expected));

    let port = answering("HTTP/1.0 200 Fine\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-Kept: 1\r\n\r\n");
    let answer = site.through_proxy(LOOPBACK, &get(port, "Connection: close\r\n"));
    assert!(answer.starts_with("HTTP/1.1 200 Fine\r\n") && !answer.contains("X-Hop"), "{answer}");
    assert!(answer.contains("X-Kept: 1") && answer.contains("Via: 1.0 lockgate"), "{answer}");
}

#[test]
fn a_malformed_request_gets_400_and_reaches_no_server() {
    let site = Site::new();
    let post = "POST http://api.test:$GRANTED/ HTTP/1.1\r\nHost: a\r\n";
    for message in [
        "nonsense\r\n".into(),
        "GET / HTTP/1.1\r\nHost: api.test:$GRANTED\r\n".into(),
        "GET ftp://api.test:$GRANTED/ HTTP/1.1\r\nHost: a\r\n".into(),
        "GET http://api.test:$GRANTED/ HTTP/1.1\r\n".into(),
        "CONNECT api.test HTTP/1.1\r\n".into(),
        format!("{post}Host: b\r\n"),
        format!("{post}A : b\r\n"),
        format!("{post}Content-Length: 1\r\nContent-Length: 2\r\n"),
        format!("{post}Transfer-Encoding: gzip\r\n"),
    ] {
        let answer = site.through_proxy(API, &format!("{message}\r\n"));
        assert!(
            answer.starts_with("HTTP/1.1 400") && answer.ends_with("<end>"),
            "{message}{answer}"
        );
    }
    assert_eq!(site.granted.connections(), 0);
}

#[test]
fn a_bad_response_is_repaired_or_gets_502() {
    let site = Site::new();
    let ok = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 0\r\n\r\n");
    for (response, expected) in [
        (ok("A: one\r\n two\r\n"), "A: one two\r\n"),
        (ok("A : one\r\n"), "A: one\r\n"),
        (ok(&"A: b\r\n".repeat(130)), "502 Bad Gateway"),
        (ok(&format!("A: {}\r\n", "a".repeat(70_000))), "502 Bad Gateway"),
        (ok("Content-Length: 1\r\n"), "502 Bad Gateway"),
        ("HTTP/1.1 101 Switching Protocols\r\nUpgrade: a\r\n\r\n".into(), "502 Bad Gateway"),
        ("nonsense\r\n\r\n".into(), "502 Bad Gateway"),
        (String::new(), "502 Bad Gateway"),
    ] {
        let request = get(answering(&*response), "Connection: close\r\n");
        let answer = site.through_proxy(LOOPBACK, &request);
        assert!(answer.contains(expected), "{response:.99}{answer}");
    }
}

#[test]
fn an_upgrade_carries_bytes_both_ways() {
    let port = scripted(|stream| {
        let head = read_head(stream)?;
        assert!(
            head.contains("Connection: Upgrade\r\n") && head.contains("Upgrade: websocket\r\n")
        );
        stream.write_all(
            b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi ",
        )?;
        io::copy(&mut (&*stream).take(4), &mut &*stream).map(drop)
    });
    let request = get(port, "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n") + "ping";
    let answer = Site::new().through_proxy(LOOPBACK, &request);
    assert!(
        answer.starts_with("HTTP/1.1 101") && answer.contains("Upgrade: websocket"),
        "{answer}"
    );
    assert!(answer.ends_with("\r\n\r\nhi ping<end>"), "{answer}");
}

#[test]
fn an_answer_that_comes_before_the_upload_has_ended_arrives() {
    if !installed(&["curl"]) {
        return;
    }
    let port = answering("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
    let upload = |options: &str| {
        let curl = format!("curl -s --noproxy '' -T - -w '%{{http_code}}' {options}");
        let script = format!("head -c 50M /dev/zero | {curl} http://127.0.0.1:{port}/; true");
        Site::new().shell(LOOPBACK, &script).ok()
    };
    assert_eq!(upload("-H Expect:"), "413");
    // The server never asked for the body, so the proxy must not either.
    let heads = upload("-D -");
    assert!(heads.starts_with("HTTP/1.1 413"), "{heads}");
}

#[test]
fn a_client_that_has_stopped_sending_still_gets_its_answer() {
    if !installed(&["python3"]) {
        return;
    }
    let site = Site::new();
    let patient = scripted(|stream| {
        stream.read_to_end(&mut Vec::new())?;
        stream.write_all(b"hello")
    });
    let messages = [get(site.granted.port, ""), tunnel(patient)];
    let program = format!(
        "for message in {messages:?}:\n proxy = send(message); proxy.shutdown(socket.SHUT_WR)\n \
        print(proxy.makefile().read()[-5:])"
    );
    assert_eq!(site.python(&program), "hello\nhello\n");
}

#[test]
fn abandoned_connections_give_up_their_places() {
    if !installed(&["python3"]) {
        return;
    }
    let site = Site::new();
    // It answers the end of a stream with no end of its own.
    let stalling = scripted(|stream| {
        let _ = stream.read_to_end(&mut Vec::new());
        std::thread::sleep(Duration::from_secs(20));
        Ok(())
    });
    let program = format!(
        "for _ in range(270): send({:?}).close()\n\
        for _ in range(270): send({:?}).recv(999)\n\
        print(send({:?}).makefile().read()[-5:])",
        get(site.granted.port, "").replace("/ ", "/stall "),
        tunnel(stalling),
        get(site.granted.port, "Connection: close\r\n"),
    );
    assert_eq!(site.python(&program), "hello\n");
}

#[test]
fn the_server_learns_that_a_request_was_abandoned() {
    if !installed(&["python3"]) {
        return;
    }
    let (report, ended) = mpsc::channel();
    let stalling = scripted(move |stream| {
        let _ = stream.read_to_end(&mut Vec::new());
        report.send(()).map_err(io::Error::other)
    });
    let ended = std::sync::Mutex::new(ended);
    let witness = scripted(move |stream| {
        ended.lock().unwrap().recv().unwrap();
        stream.write_all(b"ended")
    });
    let (request, wait) = (get(stalling, ""), tunnel(witness));
    let program =
        format!("send({request:?}).close(); print(send({wait:?}).makefile().read()[-5:])");
    assert_eq!(Site::new().python(&program), "ended\n");
}
