//! `connect`, `bind` and `listen`.
//!
//! A caller can swap both the address and the socket after a check. So the broker never lets one of
//! these proceed: it makes the call itself, on a copy of the address. Where it may not borrow the
//! caller's socket, it puts a new one in its place.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use rustix::io::ioctl_fionbio;
use rustix::net::sockopt::{socket_domain, socket_protocol, socket_type};
use rustix::net::{AddressFamily, SocketFlags, SocketType, getpeername, getsockname, listen};

use super::binding::{Bindings, with_address};
use super::listening::GrantedSockets;
use crate::base::fd;
use crate::base::lock::lock;
use crate::confine::broker::handler::{Answer, Connector, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::seccomp::rules::Network;
use crate::confine::sys::raw::{errno, syscall};
use crate::confine::view::gateway::RESOLVER;

const NO_ACCESS: Answer = Answer::Refuse(Errno::EACCES);
const SIOCGSKNS: usize = 0x894c;
/// How long a connection that is under way goes before the broker checks that its caller still waits.
const PATIENCE_MILLIS: u8 = 20;

pub(super) struct Sockets {
    network: Network,
    connector: Option<Arc<dyn Connector>>,
    bindings: Bindings,
    granted: GrantedSockets,
    /// The TCP ports on which the jail has listened in its own network.
    own_ports: Mutex<HashSet<u16>>,
}

enum Address {
    Path(PathBuf),
    Ip(SocketAddr),
    /// Abstract, netlink or unspecified. It means nothing outside the socket's network namespace.
    Other,
}

impl Handler for Sockets {
    fn calls(&self) -> Vec<Wanted> {
        [libc::SYS_connect, libc::SYS_bind, libc::SYS_listen].map(Wanted::all).into()
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        Some(Answer::or_error(|| {
            let socket = call.borrow_descriptor(call.args[0] as RawFd)?;
            if call.number == libc::SYS_listen {
                return self.listen(call, socket);
            }
            let length = call.args[2] as u32 as usize;
            if length > size_of::<libc::sockaddr_storage>() {
                return Err(Errno::EINVAL);
            }
            let bytes = call.bytes(call.args[1], length)?;
            match call.number {
                libc::SYS_bind => self.bind(call, socket, &bytes),
                _ => self.connect(call, socket, bytes),
            }
        }))
    }
}

impl Sockets {
    pub fn new(network: Network, connector: Option<Arc<dyn Connector>>) -> Self {
        let (bindings, granted, own_ports) = Default::default();
        Self { network, connector, bindings, granted, own_ports }
    }

    /// Whether `socket` may have any address that is not a path.
    fn is_free(&self, call: &Syscall, socket: &OwnedFd) -> bool {
        match self.network {
            Network::Open => is_ip(socket) || lists_interfaces(socket),
            // One that the child was handed, or that a connector made, is in the host's network.
            Network::Own => namespace_of(socket)
                .is_some_and(|it| call.jail().view.iter().any(|view| view.is_own_network(&it))),
            _ => false,
        }
    }

    fn connect(
        &self,
        call: &Syscall,
        socket: Option<OwnedFd>,
        bytes: Vec<u8>,
    ) -> nix::Result<Answer> {
        match (Address::parse(&bytes), &self.connector) {
            (Address::Path(path), _) => {
                let file = call.resolve(libc::AT_FDCWD, &path, true)?;
                if !self.bindings.has_file(&file)? {
                    return Ok(NO_ACCESS);
                }
                Ok(Answer::later(move |call| connect_to_file(call, socket, &file)))
            }
            (Address::Ip(to), Some(connector)) if self.leads_outside(call, socket.as_ref(), to) => {
                if socket.as_ref().is_some_and(|socket| getpeername(socket).is_ok()) {
                    return Err(Errno::EISCONN);
                }
                let connector = connector.clone();
                let own = socket.filter(|socket| self.is_free(call, socket));
                Ok(Answer::later(move |call| match (own, &call.jail().gateway) {
                    (Some(socket), Some(gateway)) => {
                        let attach =
                            || gateway.attach(&socket, to, |it| connect_fully(call, &socket, it));
                        connector.relay(call, to, &attach).map(done)
                    }
                    _ => replace(call, &connector.connect(call, to)?),
                }))
            }
            (Address::Ip(RESOLVER), Some(connector))
                if let Some(socket) =
                    socket.as_ref().filter(|it| is_udp(it) && self.is_free(call, it)) =>
            {
                with_address(libc::SYS_connect, socket, &bytes)?;
                local_address(socket).inspect(|local| connector.expect_lookup(call, local.port()));
                Ok(done(()))
            }
            (address, _) => match socket.filter(|socket| self.is_free(call, socket)) {
                Some(socket) if !self.is_beyond_own_network(&socket, &address) => {
                    Ok(Answer::later(move |call| connect(call, &socket, &bytes).map(done)))
                }
                _ => Ok(NO_ACCESS),
            },
        }
    }

    /// Whether a connection is one for the connector: TCP, and not to one of the jail's own listeners.
    fn leads_outside(&self, call: &Syscall, socket: Option<&OwnedFd>, to: SocketAddr) -> bool {
        let Some(socket) = socket else { return true };
        let is_own_listener = is_local(to)
            && lock(&self.own_ports).contains(&to.port())
            && self.is_free(call, socket);
        self.network != Network::Open && is_tcp(socket) && !is_own_listener
    }

    /// The kernel would call it unreachable, but a refusal says more.
    fn is_beyond_own_network(&self, socket: &OwnedFd, address: &Address) -> bool {
        let is_remote = matches!(address, Address::Ip(to) if !is_local(*to));
        self.network == Network::Own && is_remote && is_tcp(socket)
    }

    fn bind(&self, call: &Syscall, socket: Option<OwnedFd>, bytes: &[u8]) -> nix::Result<Answer> {
        match (Address::parse(bytes), socket) {
            (Address::Path(path), Some(socket)) => self.bindings.bind(call, &socket, bytes, &path),
            (Address::Path(path), None) => {
                let socket = new_unix_socket(call)?;
                let answer = self.bindings.bind(call, &socket, bytes, &path)?;
                if !matches!(answer, Answer::Return(Ok(()))) {
                    return Ok(answer);
                }
                // The broker will not be able to reach it again.
                listen(&socket, libc::SOMAXCONN).map_err(errno)?;
                replace(call, &socket)
            }
            (_, Some(socket)) if self.is_free(call, &socket) => {
                with_address(libc::SYS_bind, &socket, bytes).map(done)
            }
            (Address::Ip(asked), socket)
                if self.network == Network::Connector
                    && asked.port() != 0
                    && socket.as_ref().is_none_or(is_tcp)
                    && let Some(connector) = self.connector.clone() =>
            {
                let granted = self.granted.clone();
                Ok(Answer::later(move |call| {
                    granted.bind(call, socket, asked, &*connector).map(done)
                }))
            }
            _ => Ok(NO_ACCESS),
        }
    }

    /// On a socket with no address, `listen` picks one that the whole network can reach.
    fn listen(&self, call: &Syscall, socket: Option<OwnedFd>) -> nix::Result<Answer> {
        let Some(socket) = socket else {
            let socket = call.descriptor(call.args[0] as RawFd)?;
            let listens = self.bindings.has_socket(&socket)? || self.granted.has(&socket)?;
            return Ok(if listens { done(()) } else { NO_ACCESS });
        };
        if !self.is_free(call, &socket)
            && !self.bindings.has_socket(&socket)?
            && !self.granted.has(&socket)?
        {
            return Ok(NO_ACCESS);
        }
        listen(&socket, call.args[1] as i32).map_err(errno)?;
        let address = local_address(&socket);
        lock(&self.own_ports).extend(address.map(|address| address.port()));
        match (address, self.connector.clone(), &call.jail().gateway) {
            (Some(inner), Some(connector), Some(gateway)) if connector.publishes(inner) => {
                let view = gateway.sockets.clone();
                Ok(Answer::later(move |call| {
                    connector.publish(call, &socket, inner, &view).map(done)
                }))
            }
            _ => Ok(done(())),
        }
    }
}

impl Address {
    fn parse(bytes: &[u8]) -> Self {
        let Some((&family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let ip = |ip: Option<IpAddr>| match (ip, rest.first_chunk()) {
            (Some(ip), Some(&port)) => Self::Ip(SocketAddr::new(ip, u16::from_be_bytes(port))),
            _ => Self::Other,
        };
        match u16::from_ne_bytes(family).into() {
            libc::AF_UNIX => match rest.split(|&byte| byte == 0).next() {
                Some(path) if !path.is_empty() => Self::Path(OsStr::from_bytes(path).into()),
                _ => Self::Other,
            },
            libc::AF_INET => ip(field::<4>(rest, 2).map(Into::into)),
            libc::AF_INET6 => ip(field::<16>(rest, 6).map(Into::into)),
            _ => Self::Other,
        }
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn done((): ()) -> Answer {
    Answer::Return(Ok(()))
}

fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

fn is_ip(socket: &OwnedFd) -> bool {
    matches!(socket_domain(socket), Ok(AddressFamily::INET | AddressFamily::INET6))
}

/// Without capabilities, a routing socket can only ask. Its protocol is number zero.
fn lists_interfaces(socket: &OwnedFd) -> bool {
    socket_domain(socket) == Ok(AddressFamily::NETLINK) && socket_protocol(socket) == Ok(None)
}

fn is_tcp(socket: &OwnedFd) -> bool {
    is_ip(socket) && socket_type(socket) == Ok(SocketType::STREAM)
}

fn is_udp(socket: &OwnedFd) -> bool {
    is_ip(socket) && socket_type(socket) == Ok(SocketType::DGRAM)
}

fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    getsockname(socket).ok()?.try_into().ok()
}

#[allow(unsafe_code)]
fn namespace_of(socket: &OwnedFd) -> Option<OwnedFd> {
    // On another kind of file, the request could mean anything.
    socket_domain(socket).ok()?;
    // SAFETY: the request takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let namespace = syscall(libc::SYS_ioctl, [socket.as_raw_fd() as usize, SIOCGSKNS]).ok()?;
        Some(OwnedFd::from_raw_fd(namespace as RawFd))
    }
}

/// A socket of the same type as the caller's, which the broker may not borrow.
fn new_unix_socket(call: &Syscall) -> nix::Result<OwnedFd> {
    let inode = nix::sys::stat::fstat(call.descriptor(call.args[0] as RawFd)?)?.st_ino.to_string();
    // The fifth column is the type, and the seventh is the inode.
    let is_of_packets = |line: &str| {
        let mut columns = line.split_whitespace();
        columns.nth(4) == Some("0005") && columns.nth(1) == Some(&inode)
    };
    let table = std::fs::read(format!("/proc/{}/net/unix", call.pid)).unwrap_or_default();
    let has_packets = String::from_utf8_lossy(&table).lines().any(is_of_packets);
    let kind = if has_packets { SocketType::SEQPACKET } else { SocketType::STREAM };
    rustix::net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None).map_err(errno)
}

fn replace(call: &Syscall, socket: &OwnedFd) -> nix::Result<Answer> {
    call.replace_descriptor(call.args[0] as RawFd, socket.as_fd()).map(done)
}

fn connect_to_file(call: &Syscall, socket: Option<OwnedFd>, file: &OwnedFd) -> nix::Result<Answer> {
    let family = (libc::AF_UNIX as u16).to_ne_bytes();
    let address = [&family, fd::proc_path(file).as_os_str().as_bytes()].concat();
    match socket {
        Some(socket) => connect(call, &socket, &address).map(done),
        None => {
            let socket = new_unix_socket(call)?;
            connect(call, &socket, &address)?;
            replace(call, &socket)
        }
    }
}

/// Waits if the socket is one that blocks, but only for as long as the caller does.
fn connect(call: &Syscall, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    let attempt = || with_address(libc::SYS_connect, socket, address);
    if fd::status_flags(socket)?.contains(OFlag::O_NONBLOCK) {
        return attempt();
    }
    until_connected(call, socket, attempt)
}

/// Waits even if the socket is one that does not block.
fn connect_fully(call: &Syscall, socket: &OwnedFd, to: SocketAddr) -> nix::Result<()> {
    until_connected(call, socket, || rustix::net::connect(socket, &to).map_err(errno))
}

fn until_connected(
    call: &Syscall,
    socket: &OwnedFd,
    attempt: impl Fn() -> nix::Result<()>,
) -> nix::Result<()> {
    let was_nonblocking = fd::status_flags(socket)?.contains(OFlag::O_NONBLOCK);
    while call.is_waiting() {
        ioctl_fionbio(socket, true).map_err(errno)?;
        let result = attempt();
        ioctl_fionbio(socket, was_nonblocking).map_err(errno)?;
        match result {
            // A Unix listener's queue is full.
            Err(Errno::EAGAIN) => std::thread::sleep(Duration::from_millis(PATIENCE_MILLIS.into())),
            Err(Errno::EINPROGRESS | Errno::EALREADY) => {
                poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PATIENCE_MILLIS)?;
            }
            result => return result,
        }
    }
    Err(Errno::EINTR)
}
