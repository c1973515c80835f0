//! The kinds of socket that need no network grant.

use lockgate_tests::{Dir, installed};

fn python(flags: &str, program: &str) -> lockgate_tests::Ran {
    let dir = Dir::new();
    dir.file("p.toml", "version = 1\n[[run]]\nname = 'open'\nprogram = '/usr/bin/python3'\nnetwork = true\n[[run]]\nname = 'closed'\nprogram = '/usr/bin/python3'");
    dir.lockgate(&format!("run --policy p.toml {flags} -c {}", shell_words::quote(program)))
}

#[test]
fn interfaces_are_listed_only_where_they_can_be_used() {
    if !installed(&["/usr/bin/python3"]) {
        return;
    }
    // The first asks through a routing socket, and the second through an ioctl.
    let program = "import socket; print(socket.if_nameindex()[0][1], socket.if_nametoindex('lo'))";
    for flags in ["require @pipe closed", "require @pipe open", "off @pipe open"] {
        assert_eq!(python(&format!("--private-view {flags}"), program).ok(), "lo 1\n", "{flags}");
    }
    for program in
        ["import socket; socket.if_nameindex()", "import socket; socket.if_nametoindex('lo')"]
    {
        python("--private-view off --allow-net a.test @pipe closed", program).ends(1, "Error");
    }
}

#[test]
fn children_exchange_packets_over_a_named_socket() {
    if !installed(&["/usr/bin/python3"]) {
        return;
    }
    let program = "import os; from socket import *
path = os.environ['TMPDIR'] + '/s'
server, client = socket(AF_UNIX, SOCK_SEQPACKET), socket(AF_UNIX, SOCK_SEQPACKET)
server.bind(path); server.listen(); client.connect(path)
client.send(b'one'); client.send(b'two')
print(server.accept()[0].recv(99).decode())";
    for view in ["require", "off"] {
        assert_eq!(python(&format!("--private-view {view} @pipe closed"), program).ok(), "one\n");
    }
}
