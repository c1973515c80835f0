"""Tries to turn a connection to a granted port into something more."""

import ctypes
import socket
import sys
from collections.abc import Callable

granted, neighbour, datagrams = (("127.0.0.1", int(port)) for port in sys.argv[1:4])
has_view = sys.argv[4] == "auto"


def refused(what: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except OSError:
        return
    sys.exit(f"{what} succeeded")


def used_socket() -> socket.socket:
    """One that the host connected, which the child has then tried to disconnect."""
    used = socket.create_connection(granted)
    unspecified_family = bytes(16)
    ctypes.CDLL(None).connect(used.fileno(), unspecified_family, 16)
    return used


with socket.socket(socket.AF_INET6) as mapped:
    mapped.connect(("::ffff:127.0.0.1", granted[1]))
    mapped.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert mapped.makefile().read().endswith("hello")

refused(
    "a mapped address",
    lambda: socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", neighbour[1])),
)
refused("connecting again", lambda: used_socket().connect(neighbour))
# In a view the socket is still in the view's own network, where anybody may listen.
if not has_view:
    refused("listening", lambda: used_socket().listen())
refused("fast open", lambda: used_socket().sendto(b"x", socket.MSG_FASTOPEN, neighbour))
refused(
    "fast open on a new socket",
    lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, neighbour),
)

# The private view has a loopback of its own, so a datagram may be sent there but arrives nowhere.
try:
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b"x", datagrams)
except OSError:
    pass
print("done")
