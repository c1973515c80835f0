//! Children's way out. A child never connects by itself: the broker hands each `connect` to this, and
//! swaps the child's socket for the one that comes back.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use nix::errno::Errno;
use tokio::net::{TcpListener, TcpStream};

use super::reactor::Reactor;
use super::{Dialer, proxy};
use crate::base::error::{Doing, Result};
use crate::base::quota::Quota;
use crate::gate::Gate;
use crate::policy::Rule;
use crate::policy::net::{Destination, canonical};
use crate::wait::{self, CancelToken};

/// Where children are told that the proxy is. Nothing listens there: `connect` recognises it.
const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 76, 71, 1)), 3128);
/// These go direct, so that a child can still reach a server of its own in the private view.
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";
/// The connections that the host is making or relaying for one team's children. A finished direct
/// connection belongs to the child alone, and counts against its own limit on open files.
const MAX_CONNECTIONS: u64 = 256;
/// How soon a connection is given up after the process that wanted it has been killed.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// What the children of a whole team share.
pub(crate) struct TeamNetwork {
    connections: Arc<Quota>,
    reactor: Mutex<Weak<Reactor>>,
}

impl Default for TeamNetwork {
    fn default() -> Self {
        Self { connections: Quota::new(MAX_CONNECTIONS), reactor: Mutex::default() }
    }
}

/// The network of one rule's children. Dropping it ends their proxied connections.
pub(crate) struct Egress {
    gate: Gate,
    rule: Arc<Rule>,
    connections: Arc<Quota>,
    dropped: CancelToken,
    reactor: Arc<Reactor>,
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
        Ok(Some(Arc::new(Self {
            gate: gate.clone(),
            rule: rule.clone(),
            connections: team.connections.clone(),
            dropped: CancelToken::new(),
            reactor: Reactor::of(&team.reactor)
                .doing("cannot start the thread for children's network")?,
        })))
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
        address: SocketAddr,
        is_wanted: impl Fn() -> bool,
    ) -> Result<OwnedFd, Errno> {
        let charge = self.connections.charge(1).ok_or(Errno::ENOBUFS)?;
        let dialer = Dialer::for_child(&self.gate, &self.rule, pid);
        let (reply, answer) = mpsc::channel();
        let work = async move {
            let (theirs, ours) = match open(&dialer, address).await {
                Ok(ends) => ends,
                Err(error) => return drop(reply.send(Err(error))),
            };
            let _proxied_charge = ours.is_some().then_some(charge);
            if let (Ok(()), Some(ours)) = (reply.send(theirs.into_std()), ours) {
                proxy::serve(ours, &dialer).await;
            }
        };
        let dropped = self.dropped.clone();
        let task =
            self.reactor.tasks.spawn(async move { wait::unless(dropped.cancelled(), work).await });
        loop {
            match answer.recv_timeout(CHECK_INTERVAL) {
                Ok(Ok(socket)) => return Ok(socket.into()),
                Ok(Err(error)) => return Err(Errno::try_from(error).unwrap_or(Errno::EIO)),
                Err(RecvTimeoutError::Timeout) if is_wanted() => {}
                Err(_) => {
                    task.abort();
                    return Err(Errno::ECONNABORTED);
                }
            }
        }
    }
}

impl Drop for Egress {
    fn drop(&mut self) {
        self.dropped.cancel();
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
            ours.set_nodelay(true)?;
            return Ok((theirs, ours));
        }
    }
}
