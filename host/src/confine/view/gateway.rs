//! The host's own sockets inside a view's network: a listener through which connections leave, and
//! a socket for name lookups.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use nix::libc;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::net::{
    AddressFamily, SocketFlags, SocketType, acceptfrom_with, bind, getsockname, listen,
    socket_with, sockopt,
};

use super::View;
use super::covers::Covers;
use crate::base::fd;
use crate::base::lock::lock;
use crate::confine::provided::ProvidedFiles;
use crate::confine::sys::raw::{self, Stack, syscall};

/// With no `resolv.conf`, every C library asks here.
pub(crate) const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
/// The addresses that stand in for names start with these two numbers. RFC 2544 keeps the range out
/// of the internet, and a view with a gateway has all of it on its loopback interface.
pub(crate) const STAND_IN_PREFIX: [u8; 2] = [198, 19];
/// No program of a view's own is likely to want this port.
const PORT: u16 = 1;
/// A connection within the view is made at once, unless its socket has been set up to drop packets.
const PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) struct Gateway {
    /// Only the broker can connect a socket to it, and holds this lock until it has accepted that.
    listener: Mutex<OwnedFd>,
    /// A UDP socket at [`RESOLVER`].
    pub lookups: OwnedFd,
    pub sockets: ViewSockets,
}

/// Makes sockets in a view's network. It holds a pidfd of the view's init.
#[derive(Clone)]
pub(crate) struct ViewSockets(Arc<OwnedFd>);

impl ViewSockets {
    /// A TCP socket that does not block.
    #[allow(unsafe_code)]
    pub fn tcp(&self, is_ipv4: bool) -> nix::Result<OwnedFd> {
        let family = if is_ipv4 { AddressFamily::INET } else { AddressFamily::INET6 };
        let made = Cell::new(None);
        let make = || {
            let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNET;
            // SAFETY: the call takes only numbers.
            unsafe {
                syscall(libc::SYS_setns, [self.0.as_raw_fd() as usize, namespaces as usize])
            }?;
            made.set(Some(
                socket_with(family, SocketType::STREAM, FLAGS, None).map_err(raw::errno)?,
            ));
            Ok(())
        };
        // SAFETY: it only makes system calls, through `rustix` and `raw`.
        unsafe { raw::in_helper(&mut Stack::new(), make) }?;
        made.into_inner().ok_or(nix::Error::EINTR)
    }
}

impl Gateway {
    /// Also mounts each provided file over the system's file that it replaces.
    #[allow(unsafe_code)]
    pub fn open(view: &View, provided: &ProvidedFiles, covers: &Covers) -> nix::Result<Self> {
        // Where a file is missing or excluded, programs do without it.
        let mounts = Vec::from_iter(provided.replacements().filter_map(|(area, replaced)| {
            let target = replaced.canonicalize().ok().filter(|real| !covers.restricts(real))?;
            let source = view.pin(&area.path).ok()?;
            fd::same_file(&source, area.held.as_ref()?).then_some((source, view.pin(&target).ok()?))
        }));
        let (init, opened) = (view.init.process.pidfd.as_raw_fd() as usize, Cell::new(None));
        let open = || {
            let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWNET;
            // SAFETY: the call takes only numbers.
            unsafe { syscall(libc::SYS_setns, [init, namespaces as usize]) }?;
            let (listener, lookups) = open_sockets().map_err(raw::errno)?;
            add_stand_in_addresses(&lookups)?;
            mounts
                .iter()
                .try_for_each(|(source, target)| mount(source, target))
                .map_err(raw::errno)?;
            opened.set(Some((listener, lookups)));
            Ok(())
        };
        // SAFETY: it only makes system calls, through `rustix` and `raw`.
        unsafe { raw::in_helper(&mut Stack::new(), open) }?;
        let (listener, lookups) = opened.into_inner().ok_or(nix::Error::EINTR)?;
        let init =
            rustix::io::fcntl_dupfd_cloexec(&view.init.process.pidfd, 0).map_err(raw::errno)?;
        Ok(Self { listener: listener.into(), lookups, sockets: ViewSockets(init.into()) })
    }

    /// Has `connect` lead `socket` here, and returns the host's end of that connection. Where the
    /// view has the address that was `asked` for, the socket reports it as its peer's.
    pub fn attach(
        &self,
        socket: &OwnedFd,
        asked: SocketAddr,
        connect: impl FnOnce(SocketAddr) -> nix::Result<()>,
    ) -> nix::Result<OwnedFd> {
        let near = match asked.ip().to_canonical() {
            IpAddr::V4(ip) if ip.is_loopback() || ip.octets().starts_with(&STAND_IN_PREFIX) => {
                ip.into()
            }
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let near = match (near, asked) {
            (IpAddr::V4(ip), SocketAddr::V6(_)) => ip.to_ipv6_mapped().into(),
            _ => near,
        };
        let listener = lock(&self.listener);
        connect(SocketAddr::new(near, PORT))?;
        accept_from(&listener, socket).map_err(raw::errno)
    }
}

/// Any other connection in the queue is left over from an attempt that was given up, and is closed.
fn accept_from(listener: &OwnedFd, socket: &OwnedFd) -> Result<OwnedFd> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let expected = plain(getsockname(socket)?.try_into()?);
    let mut waiting = [PollFd::new(listener, PollFlags::IN)];
    while retry_on_intr(|| poll(&mut waiting, Some(&PATIENCE)))? > 0 {
        let (accepted, peer) = acceptfrom_with(listener, FLAGS)?;
        if peer.and_then(|peer| peer.try_into().ok()).map(plain) == Some(expected) {
            return Ok(accepted);
        }
    }
    Err(Errno::TIMEDOUT)
}

fn open_sockets() -> Result<(OwnedFd, OwnedFd)> {
    let listener = match socket_with(AddressFamily::INET6, SocketType::STREAM, FLAGS, None) {
        Ok(both) => {
            sockopt::set_ipv6_v6only(&both, false)?;
            bind(&both, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT))).map(|()| both)?
        }
        Err(_without_ipv6) => {
            let only = socket_with(AddressFamily::INET, SocketType::STREAM, FLAGS, None)?;
            bind(&only, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, PORT))).map(|()| only)?
        }
    };
    listen(&listener, libc::SOMAXCONN)?;
    let lookups = socket_with(AddressFamily::INET, SocketType::DGRAM, FLAGS, None)?;
    bind(&lookups, &RESOLVER)?;
    Ok((listener, lookups))
}

/// This also makes `AI_ADDRCONFIG` find IPv4, which 127.0.0.1 alone does not.
#[allow(unsafe_code)]
fn add_stand_in_addresses(socket: &OwnedFd) -> nix::Result<()> {
    let [first, second] = STAND_IN_PREFIX;
    let steps =
        [(libc::SIOCSIFADDR, [first, second, 0, 1]), (libc::SIOCSIFNETMASK, [255, 255, 0, 0])];
    steps.into_iter().try_for_each(|(request, address)| {
        // A `struct ifreq`: the address's label in 16 bytes, and then a `struct sockaddr_in`.
        let mut argument = [0u8; size_of::<libc::ifreq>()];
        argument[..4].copy_from_slice(b"lo:1");
        argument[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
        argument[libc::IFNAMSIZ + 4..][..4].copy_from_slice(&address);
        let arguments = [socket.as_raw_fd() as _, request as _, argument.as_mut_ptr() as _];
        // SAFETY: the argument is as long as the struct that the call takes.
        unsafe { syscall(libc::SYS_ioctl, arguments) }.map(drop)
    })
}

fn mount(source: &OwnedFd, target: &OwnedFd) -> Result<()> {
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(source, c"", copy | OpenTreeFlags::AT_EMPTY_PATH)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(tree, c"", target, c"", flags)
}
