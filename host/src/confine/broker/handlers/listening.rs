//! TCP listeners that a `listen` grant makes reachable from outside the jail.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::libc;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};

use crate::base::lock::lock;
use crate::confine::broker::handler::Connector;
use crate::confine::broker::syscall::Syscall;
use crate::confine::sys::identity::FileId;
use crate::confine::sys::raw::errno;

/// Beyond this many, the oldest socket can no longer start to listen.
const MAX_REMEMBERED: usize = 1024;

/// The sockets of a jail without a view that the broker has bound to a granted address. No other may
/// listen, since one that is not bound would be given a port that the whole network can reach.
#[derive(Clone, Default)]
pub(super) struct GrantedSockets(Arc<Mutex<VecDeque<FileId>>>);

impl GrantedSockets {
    pub fn has(&self, socket: &OwnedFd) -> nix::Result<bool> {
        Ok(lock(&self.0).contains(&FileId::of(socket)?))
    }

    /// Binds the caller's socket to the address that is granted for `asked`. If the broker could not
    /// borrow that socket, it puts one that already listens in its place.
    pub fn bind(
        &self,
        call: &Syscall,
        borrowed: Option<OwnedFd>,
        asked: SocketAddr,
        connector: &dyn Connector,
    ) -> nix::Result<()> {
        let mut address = connector.admit_listener(call, asked)?;
        match (asked, address.ip()) {
            (SocketAddr::V6(_), IpAddr::V4(ip)) => address.set_ip(ip.to_ipv6_mapped().into()),
            (SocketAddr::V4(_), IpAddr::V6(_)) => return Err(Errno::EADDRNOTAVAIL),
            _ => {}
        }
        let is_replaced = borrowed.is_none();
        let socket = borrowed.map_or_else(|| new_socket(address), Ok).map_err(errno)?;
        // With this option it could take connections from a server that has the port already.
        sockopt::set_socket_reuseport(&socket, false).map_err(errno)?;
        if let SocketAddr::V6(address) = address {
            // The address is exact, so the socket takes the family that was granted and no other.
            let is_only_v6 = address.ip().to_ipv4_mapped().is_none();
            sockopt::set_ipv6_v6only(&socket, is_only_v6).map_err(errno)?;
        }
        bind(&socket, &address).map_err(errno)?;
        {
            let mut known = lock(&self.0);
            known.truncate(MAX_REMEMBERED - 1);
            known.push_front(FileId::of(&socket)?);
        }
        if is_replaced {
            listen(&socket, libc::SOMAXCONN).map_err(errno)?;
            call.replace_descriptor(call.args[0] as RawFd, socket.as_fd())?;
        }
        Ok(())
    }
}

fn new_socket(address: SocketAddr) -> rustix::io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true).map(|()| socket)
}
