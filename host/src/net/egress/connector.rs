//! Makes the connections that a jail's processes ask for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use tokio::net::{TcpListener, TcpStream};

use super::PROXY;
use super::inbound::Inbound;
use super::resolver::Resolver;
use crate::confine::{Connector, Syscall, ViewSockets};
use crate::net::proxy::Proxy;
use crate::net::relay::{Lease, relay};
use crate::net::socket::Connection;
use crate::net::tasks::Tasks;
use crate::net::{Authority, DialError, Dialer};
use crate::policy::net::{Destination, Endpoint, Host, WebOrigin};

/// The network of one jail. Dropping it ends the connections that the host serves for that jail.
pub(super) struct Egress {
    pub dialer: Dialer,
    pub resolver: Arc<Resolver>,
    pub authority: Option<Authority>,
    pub inbound: Inbound,
    pub tasks: Tasks,
}

/// What a child's connection leads to.
enum FarEnd {
    /// The proxy, which may be standing in for an origin.
    Proxy(Option<WebOrigin>),
    Server(Connection),
}

/// A connection that has been allowed and made, apart from the child's own end.
struct Pending {
    proxy: Proxy,
    far_end: FarEnd,
    lease: Lease,
}

impl Connector for Egress {
    fn connect(&self, call: &Syscall, asked: SocketAddr) -> nix::Result<OwnedFd> {
        let is_wanted = || call.is_waiting();
        let dialer = self.dialer.for_process(call.pid);
        let endpoint = dialer.endpoint_at(asked);
        if let Host::Address(address) = endpoint.host
            && endpoint != PROXY.into()
            && dialer.policy().proxy_for_tunnel(&endpoint.destination()).is_none()
            && dialer.policy().origin_at(endpoint).is_none()
        {
            // This connection belongs to the child alone once it is made.
            let lease = self.tasks.lease();
            let opening = async move {
                let _lease = lease.await.ok_or(Errno::ENOBUFS)?;
                refuse_port_zero(asked)?;
                dialer.admit(asked, &[]).await.map_err(as_os_error)?;
                stream_to(SocketAddr::new(address, asked.port()), asked).await?.into_std()
            };
            return self.tasks.wait_for(opening, is_wanted).map(Into::into);
        }
        let pending = self.tasks.wait_for(self.open(dialer, asked), is_wanted)?;
        let (theirs, ours) = self.tasks.wait_for(loopback_pair(asked), is_wanted)?;
        self.tasks.spawn(pending.serve(ours));
        Ok(theirs)
    }

    fn relay(
        &self,
        call: &Syscall,
        asked: SocketAddr,
        attach: &dyn Fn() -> nix::Result<OwnedFd>,
    ) -> nix::Result<()> {
        let opening = self.open(self.dialer.for_process(call.pid), asked);
        let pending = self.tasks.wait_for(opening, || call.is_waiting())?;
        self.tasks.spawn(pending.serve(attach()?));
        Ok(())
    }

    fn serve_lookups(&self, socket: OwnedFd) {
        let serving = self.resolver.clone().serve(socket);
        self.tasks.spawn_until_end(async {
            if let Err(error) = serving.await {
                tracing::warn!("children can no longer look up names: {error}");
            }
        });
    }

    fn admit_listener(&self, call: &Syscall, asked: SocketAddr) -> nix::Result<SocketAddr> {
        self.dialer.for_process(call.pid).admit_listener(asked).ok_or(Errno::EACCES)
    }

    fn publishes(&self, inner: SocketAddr) -> bool {
        self.dialer.policy().decide_listen(inner).1.is_allowed()
    }

    fn publish(
        &self,
        call: &Syscall,
        socket: &OwnedFd,
        inner: SocketAddr,
        view: &ViewSockets,
    ) -> nix::Result<()> {
        let policy = self.dialer.policy();
        let granted = policy.listen_grants().iter().map(|grant| grant.address);
        for outer in granted.filter(|outer| outer.port() == inner.port()) {
            self.admit_listener(call, outer)?;
            self.inbound.publish(outer, (socket, inner), view, &self.tasks).map_err(|error| {
                tracing::warn!("a child cannot listen at {outer}: {error}");
                Errno::try_from(error).unwrap_or(Errno::EIO)
            })?;
        }
        Ok(())
    }

    fn expect_lookup(&self, call: &Syscall, port: u16) {
        self.resolver.note_asker(port, call.pid);
    }
}

impl Egress {
    fn open(
        &self,
        dialer: Dialer,
        asked: SocketAddr,
    ) -> impl Future<Output = io::Result<Pending>> + Send + use<> {
        let (lease, authority) = (self.tasks.lease(), self.authority.clone());
        async move {
            let lease = lease.await.ok_or(Errno::ENOBUFS)?;
            refuse_port_zero(asked)?;
            let endpoint = dialer.endpoint_at(asked);
            let far_end = match dialer.policy().origin_at(endpoint.clone()) {
                _ if endpoint == Endpoint::from(PROXY) => FarEnd::Proxy(None),
                Some(origin) => FarEnd::Proxy(Some(origin)),
                None => FarEnd::Server(dialer.connect_socket(asked).await.map_err(as_os_error)?),
            };
            Ok(Pending { proxy: Proxy { dialer, authority }, far_end, lease })
        }
    }
}

impl Pending {
    /// `near_end` is the host's end of the child's connection, and must not block.
    async fn serve(self, near_end: OwnedFd) {
        // If this fails, the child finds its connection closed.
        let Ok(client) = TcpStream::from_std(near_end.into()).map(Connection::plain) else {
            return;
        };
        match self.far_end {
            FarEnd::Proxy(origin) => self.proxy.serve(client, origin, &self.lease).await,
            FarEnd::Server(server) => relay(client, server, &self.lease).await,
        }
    }
}

/// No request can name that port.
fn refuse_port_zero(asked: SocketAddr) -> Result<(), Errno> {
    if asked.port() == 0 { Err(Errno::ECONNREFUSED) } else { Ok(()) }
}

fn as_os_error(error: DialError) -> io::Error {
    match error {
        DialError::Unreachable(error) => error,
        DialError::Denied(_) => Errno::EACCES.into(),
        _ => Errno::EHOSTUNREACH.into(),
    }
}

/// A connection to `target`, on a socket of the family that the child `asked` in.
async fn stream_to(mut target: SocketAddr, asked: SocketAddr) -> io::Result<TcpStream> {
    if let (SocketAddr::V6(_), IpAddr::V4(address)) = (asked, target.ip()) {
        target.set_ip(address.to_ipv6_mapped().into());
    }
    let stream = TcpStream::connect(target).await?;
    // What the child had set on its own socket is lost, and this is the option that clients miss.
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Both ends of a TCP connection: the child's, then the host's. Clients set TCP options on theirs,
/// so a Unix pair would not do. The listener lasts for this one connection and serves no other.
async fn loopback_pair(asked: SocketAddr) -> io::Result<(OwnedFd, OwnedFd)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let theirs = stream_to(listener.local_addr()?, asked).await?;
    let expected = Destination::from(theirs.local_addr()?);
    loop {
        let (ours, peer) = listener.accept().await?;
        if Destination::from(peer) == expected {
            return Ok((theirs.into_std()?.into(), ours.into_std()?.into()));
        }
    }
}
