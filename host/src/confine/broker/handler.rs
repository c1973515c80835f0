//! How code takes part in answering a jail's system calls.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;

use super::syscall::Syscall;
use crate::confine::provided::ProvidedFile;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::view::gateway::ViewSockets;

/// Answers, or only observes, some system calls. It runs on the broker's thread, which has no
/// capabilities and serves a whole team, so anything slow belongs in [`Answer::Later`].
pub(crate) trait Handler: Send + Sync {
    /// The calls that the filter is to hand over. It is asked once.
    fn calls(&self) -> Vec<Wanted>;

    /// None leaves the call to the next handler, and in the end to the filter's own rule.
    fn handle(&self, call: &Syscall) -> Option<Answer>;

    /// Whether the filter is to hand over all that it forbids, for [`Self::refused`] to hear of.
    fn wants_refusals(&self) -> bool {
        false
    }

    /// The filter or a handler has forbidden `call`.
    fn refused(&self, _call: &Syscall, _errno: Errno) {}

    /// A call has failed for this cause before any handler could see it.
    fn missed(&self, _cause: &str) {}
}

/// Makes a jail's TCP connections to the outside.
pub(crate) trait Connector: Send + Sync {
    /// A connected socket, which takes the place of the caller's. This runs on a thread of its own,
    /// and may block for as long as [`Syscall::is_waiting`].
    fn connect(&self, call: &Syscall, to: SocketAddr) -> nix::Result<OwnedFd>;

    /// Likewise, but the caller keeps its socket. Once `to` has answered, `attach` connects that
    /// socket to the view's gateway and returns the other end, which the connector then serves.
    fn relay(
        &self,
        call: &Syscall,
        to: SocketAddr,
        attach: &dyn Fn() -> nix::Result<OwnedFd>,
    ) -> nix::Result<()>;

    /// The address at which a jail without a view may listen, in place of `asked`.
    fn admit_listener(&self, call: &Syscall, asked: SocketAddr) -> nix::Result<SocketAddr>;

    /// Whether a listener at this address in a view is to be reached from outside.
    fn publishes(&self, inner: SocketAddr) -> bool;

    /// Leads connections from outside to `socket`, which listens at `inner` in the view. It may block.
    fn publish(
        &self,
        call: &Syscall,
        socket: &OwnedFd,
        inner: SocketAddr,
        view: &ViewSockets,
    ) -> nix::Result<()>;

    /// Starts to answer the DNS queries that arrive on this UDP socket.
    fn serve_lookups(&self, socket: OwnedFd);

    /// The caller's queries will come from this port.
    fn expect_lookup(&self, call: &Syscall, port: u16);
}

/// What the layers above add to a jail.
#[derive(Default)]
pub(crate) struct Extras {
    /// They see each call before the jail's own handlers do.
    pub handlers: Vec<Arc<dyn Handler>>,
    pub connector: Option<Arc<dyn Connector>>,
    /// For every child. The policy's own variables override them.
    pub variables: Vec<(String, String)>,
    pub files: Vec<ProvidedFile>,
    /// Whether a process may `kill` one of another family of the jail.
    pub shares_signals: bool,
}

pub(crate) enum Answer {
    /// Let the kernel make the call. The caller can change its memory and its descriptors first, so
    /// this is safe only where Landlock or a plain value in a register decides.
    Proceed,
    /// The result of what the handler did in the caller's place.
    Return(nix::Result<()>),
    /// The same for a success that returns this number.
    Number(i64),
    /// The sandbox forbids it.
    Refuse(Errno),
    /// The call returns a copy of this descriptor.
    Descriptor { fd: OwnedFd, close_on_exec: bool },
    /// The answer takes time, so it is worked out on a thread of its own.
    Later(Box<dyn FnOnce(&Syscall) -> Answer + Send>),
}

impl Answer {
    /// Lets a handler use `?` for errors that the call itself would have had.
    pub fn or_error(work: impl FnOnce() -> nix::Result<Self>) -> Self {
        work().unwrap_or_else(|errno| Self::Return(Err(errno)))
    }

    pub fn later(work: impl FnOnce(&Syscall) -> nix::Result<Self> + Send + 'static) -> Self {
        Self::Later(Box::new(|call| Self::or_error(|| work(call))))
    }
}
