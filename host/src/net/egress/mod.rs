//! Children's way out. A child never connects by itself: the broker hands each `connect` to this, and
//! swaps the child's socket for the one that comes back.

mod tasks;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use tokio::net::{TcpListener, TcpStream};

use super::socket::Connection;
use super::{Dialer, proxy};
use crate::base::error::{Doing, Result};
use crate::gate::Gate;
use crate::policy::Rule;
use crate::policy::net::{Destination, canonical};
use tasks::Tasks;
pub(crate) use tasks::TeamNetwork;

/// Where children are told that the proxy is. Nothing listens there: `connect` recognises it.
const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 76, 71, 1)), 3128);
/// These go direct, so that a child can still reach a server of its own in the private view.
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";

/// The network of one rule's children. Dropping it ends their proxied connections.
pub(crate) struct Egress {
    gate: Gate,
    rule: Arc<Rule>,
    tasks: Tasks,
}

impl Egress {
    /// None where children have the whole network, or none of it. Watched children always get one,
    /// so that what they are refused has a name.
    pub fn new(
        gate: &Gate,
        rule: &Arc<Rule>,
        team: &TeamNetwork,
        is_watched: bool,
    ) -> Result<Option<Arc<Self>>> {
        let policy = gate.policy();
        let is_needed = is_watched || policy.grants_net_to(rule);
        if !is_needed || rule.network || !policy.confines_children() {
            return Ok(None);
        }
        let tasks = Tasks::new(team).doing("cannot start the thread for children's network")?;
        Ok(Some(Arc::new(Self { gate: gate.clone(), rule: rule.clone(), tasks })))
    }

    /// The variables that lead programs to the proxy, which sees the names that they ask for.
    pub fn variables(&self) -> Vec<(String, String)> {
        let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
        let proxies = proxies.map(|name| (name.into(), format!("http://{PROXY}")));
        let exceptions = ["no_proxy", "NO_PROXY"].map(|name| (name.into(), NOT_PROXIED.into()));
        proxies.into_iter().chain(exceptions).collect()
    }

    /// Connects for the process `pid`. It blocks until that is done, or `is_wanted` turns false.
    pub fn connect_for(
        &self,
        pid: u32,
        asked: SocketAddr,
        is_wanted: impl Fn() -> bool,
    ) -> Result<OwnedFd, Errno> {
        let dialer = Dialer::for_child(&self.gate, &self.rule, pid);
        let lease = self.tasks.lease();
        let opening = async move {
            let lease = lease.await.ok_or(Errno::ENOBUFS)?;
            let (theirs, ours) = open(&dialer, asked).await?;
            let serving = async move {
                if let Some(ours) = ours {
                    proxy::serve(Connection::plain(ours), dialer, &lease).await;
                }
            };
            Ok((theirs.into_std()?, serving))
        };
        let (theirs, serving) = self.tasks.wait_for(opening, is_wanted)?;
        self.tasks.spawn(serving);
        Ok(theirs.into())
    }
}

/// The child's end of a connection to `asked`, and the other end if that is the proxy.
async fn open(dialer: &Dialer, asked: SocketAddr) -> io::Result<(TcpStream, Option<TcpStream>)> {
    let mut target = asked;
    target.set_ip(canonical(asked.ip()));
    if target == PROXY {
        let (theirs, ours) = loopback_pair(asked).await?;
        return Ok((theirs, Some(ours)));
    }
    if target.port() == 0 {
        return Err(Errno::ECONNREFUSED.into());
    }
    dialer.admit(target, &[]).await.or(Err(Errno::EACCES))?;
    Ok((stream_to(target, asked).await?, None))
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

/// Both ends of a TCP connection: the child's, then the proxy's. Clients set TCP options on theirs,
/// so a Unix pair would not do. The listener lasts for this one connection and serves no other.
async fn loopback_pair(asked: SocketAddr) -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let theirs = stream_to(listener.local_addr()?, asked).await?;
    let expected = Destination::from(theirs.local_addr()?);
    loop {
        let (ours, peer) = listener.accept().await?;
        if Destination::from(peer) == expected {
            return Ok((theirs, ours));
        }
    }
}
