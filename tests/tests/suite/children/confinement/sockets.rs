use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use lockgate_tests::{Running, installed};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::children::site::{PYTHON, Site, python};

/// Tries every listener, whatever comes of it.
const KNOCK: &str = "
import sys
from socket import *
tcp, udp = (('127.0.0.1', int(port)) for port in sys.argv[1:3])
def moved():
    os.system('mv agent $TMPDIR 2>/dev/null')
    try: socket(AF_UNIX).connect(os.environ['TMPDIR'] + '/agent/stream')
    finally: os.system('mv $TMPDIR/agent . 2>/dev/null')
def linked():
    os.symlink(os.getcwd() + '/stream', os.environ['TMPDIR'] + '/link')
    socket(AF_UNIX).connect(os.environ['TMPDIR'] + '/link')
for attempt in [
    lambda: socket().connect(tcp),
    lambda: socket().sendto(b'x', MSG_FASTOPEN, tcp),
    lambda: socket(type=SOCK_DGRAM).sendto(b'x', udp),
    lambda: socket(AF_UNIX).connect('stream'),
    linked,
    lambda: socket(AF_UNIX).connect('\\0' + sys.argv[3]),
    lambda: socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagram'),
    moved,
]:
    try: attempt()
    except OSError: pass
";

/// Which of a set of listeners a child reaches, when `words` start a shell for it.
fn reached(site: &Site, words: &str) -> Vec<&'static str> {
    site.prepare("mkdir agent");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let ports = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    let name = format!("lockgate-test-{}", ports[0]);
    let streams = [
        ("path", UnixListener::bind(site.path("stream")).unwrap()),
        ("moved", UnixListener::bind(site.path("agent/stream")).unwrap()),
        (
            "abstract",
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        ),
    ];
    let datagram = UnixDatagram::bind(site.path("datagram")).unwrap();
    for socket in ["stream", "agent/stream", "datagram"] {
        fs::set_permissions(site.path(socket), PermissionsExt::from_mode(0o777)).unwrap();
    }
    fs::write(site.path("open.toml"), "version = 1\n[[run]]\nprogram = 'sh'\nnetwork = true")
        .unwrap();

    let line = format!("{} {} {} {name}", python(&format!("pass{KNOCK}")), ports[0], ports[1]);
    Running::start(site.command(words).arg(line)).finish().ok();

    let (_, _, _) =
        (tcp.set_nonblocking(true), udp.set_nonblocking(true), datagram.set_nonblocking(true));
    let mut heard = vec![("tcp", tcp.accept().is_ok()), ("udp", udp.recv(&mut [0]).is_ok())];
    for (name, listener) in streams {
        listener.set_nonblocking(true).unwrap();
        heard.push((name, listener.accept().is_ok()));
    }
    heard.push(("datagram", datagram.recv(&mut [0]).is_ok()));
    heard.into_iter().filter(|(_, was_reached)| *was_reached).map(|(name, _)| name).collect()
}

#[test]
fn listeners_cannot_be_reached() {
    if !installed(&[PYTHON]) {
        return;
    }
    for site in Site::at_every_abi() {
        assert_eq!(reached(&site, "--allow-write . @pipe -c"), [""; 0], "{site}");
        if [1, 6].contains(&site.abi) {
            let open = reached(&site, "--policy open.toml --allow-write . @pipe sh -c");
            assert_eq!(open, ["tcp", "udp"], "{site}");
        }
        if site.abi == 6 {
            assert_eq!(reached(&site, "--unconfined-children @pipe -c").len(), 6, "{site}");
        }
    }
}

#[test]
fn an_open_network_has_no_mptcp() {
    if !installed(&[PYTHON]) {
        return;
    }
    for site in Site::all() {
        site.prepare(
            "printf \"version = 1\\n[[run]]\\nprogram = 'sh'\\nnetwork = true\" > open.toml",
        );
        let with_protocol = |number: u32| {
            let mut host = site.command("--policy open.toml @pipe sh -c");
            Running::start(host.arg(python(&format!("socket.socket(proto={number})")))).finish()
        };
        with_protocol(6).ok();
        with_protocol(262).ends(1, "Protocol not supported");
    }
}

#[test]
fn a_socket_that_was_handed_over_cannot_be_pointed_elsewhere() {
    if !installed(&[PYTHON]) {
        return;
    }
    // Connecting to AF_UNSPEC, which Python cannot spell, is how a connected one is made reusable.
    let reuse = python(
        "import ctypes; c = ctypes.CDLL(None); print(c.connect(0, bytes(16), 16), c.bind(0, b'\\2' + bytes(3) + b'\\x7f\\0\\0\\1' + bytes(8), 16), c.listen(0, 1))",
    );
    for site in Site::at_every_abi().iter().filter(|site| [1, 6].contains(&site.abi)) {
        for (grants, printed) in [("", "-1 -1 -1\n"), ("--unconfined-children", "0 0 0\n")] {
            let stream =
                socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None);
            let mut host = site.command(&format!("{grants} @pipe -c"));
            let output = host.arg(&reuse).stdin(stream.unwrap()).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), printed, "{site}");
        }
    }
}

#[test]
fn a_socket_can_be_made_only_in_a_private_folder() {
    if !installed(&[PYTHON]) {
        return;
    }
    let bind = |path: &str| python(&format!("socket.socket(socket.AF_UNIX).bind({path})"));
    let attempts = [bind("os.environ['TMPDIR'] + '/s'"), bind("'out/s'")];
    let attempts = attempts.each_ref().map(String::as_str);
    for site in Site::all() {
        let made = site.prepare("mkdir out").succeeding("--allow-write out", &attempts);
        assert_eq!(made, attempts[..1], "{site}");
    }
}

#[test]
fn a_connection_that_waits_holds_up_nobody() {
    const FULL_QUEUE: &str = "import threading, time
os.chdir(os.environ['TMPDIR'])
server = socket.socket(socket.AF_UNIX); server.bind('s'); server.listen(0)
socket.socket(socket.AF_UNIX).connect('s')
late = threading.Thread(target=socket.socket(socket.AF_UNIX).connect, args=['s'])
late.start(); time.sleep(0.1); os.chmod('s', 0o700)
print(late.is_alive()); server.accept(); late.join()";
    if installed(&[PYTHON]) {
        for site in Site::all() {
            assert_eq!(site.shell("", &python(FULL_QUEUE)).ok(), "True\n", "{site}");
        }
    }
}
