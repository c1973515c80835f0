//! Children's way out. A child never connects by itself: the broker hands each `connect` to this, and
//! swaps the child's socket for the one that comes back.

mod tasks;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use tokio::net::{TcpListener, TcpStream};

use super::proxy::Proxy;
use super::socket::Connection;
use super::{Authority, Dialer, trust};
use crate::base::error::{Doing, Result};
use crate::confine::{Connector, Extras, Syscall};
use crate::gate::Gate;
use crate::policy::net::{Destination, Endpoint, WebOrigin, canonical};
use crate::policy::{Policy, Rule};
use tasks::Tasks;
pub(crate) use tasks::TeamNetwork;

/// Where children are told that the proxy is. Nothing listens there: `connect` recognises it.
const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 76, 71, 1)), 3128);
/// These go direct, so that a child can still reach a server of its own in the private view.
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";

impl TeamNetwork {
    /// Adds what the children of `rule` need to reach the network. Watched children get a way out
    /// even with no grant, so that what they are refused has a name.
    pub fn add_to(
        &self,
        extras: &mut Extras,
        gate: &Gate,
        policy: &Policy,
        rule: &Arc<Rule>,
        is_watched: bool,
    ) -> Result<()> {
        if rule.network || !policy.confines_children() {
            extras.files.extend(trust::bundle_for_children(None));
            return Ok(());
        }
        let has_grant = policy.grants_net_to(rule);
        if !has_grant && !is_watched {
            return Ok(());
        }
        let secure = policy.http_grants().iter().filter(|table| table.url.is_secure);
        let hosts = Vec::from_iter(secure.map(|table| &table.url.endpoint.host));
        let authority = (!hosts.is_empty()).then(|| Authority::new(&hosts)).transpose();
        let authority = authority.doing("cannot make a certificate for the [[http]] origins")?;
        if has_grant {
            let own = authority.as_ref().map(|authority| &*authority.certificate);
            extras.files.extend(trust::bundle_for_children(own));
        }

        let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
        extras.variables.extend(proxies.map(|name| (name.into(), format!("http://{PROXY}"))));
        let exceptions = ["no_proxy", "NO_PROXY"];
        extras.variables.extend(exceptions.map(|name| (name.into(), NOT_PROXIED.into())));
        let tasks = Tasks::new(self).doing("cannot start the thread for children's network")?;
        let egress = Egress { gate: gate.clone(), rule: rule.clone(), authority, tasks };
        extras.connector = Some(Arc::new(egress));
        Ok(())
    }
}

/// The network of one jail. Dropping it ends the connections that the host serves for that jail.
struct Egress {
    gate: Gate,
    rule: Arc<Rule>,
    authority: Option<Authority>,
    tasks: Tasks,
}

impl Connector for Egress {
    fn connect(&self, call: &Syscall, asked: SocketAddr) -> nix::Result<OwnedFd> {
        let dialer = Dialer::for_child(&self.gate, &self.rule, call.pid);
        let proxy = Proxy { dialer, authority: self.authority.clone() };
        let lease = self.tasks.lease();
        let opening = async move {
            let lease = lease.await.ok_or(Errno::ENOBUFS)?;
            let (theirs, ours) = open(&proxy.dialer, asked).await?;
            let serving = async move {
                if let Some((ours, origin)) = ours {
                    proxy.serve(Connection::plain(ours), origin, &lease).await;
                }
            };
            Ok((theirs.into_std()?, serving))
        };
        let (theirs, serving) = self.tasks.wait_for(opening, || call.is_waiting())?;
        self.tasks.spawn(serving);
        Ok(theirs.into())
    }
}

/// The child's end of a connection to `asked`, and the other end if the proxy is to serve that.
async fn open(
    dialer: &Dialer,
    asked: SocketAddr,
) -> io::Result<(TcpStream, Option<(TcpStream, Option<WebOrigin>)>)> {
    let mut target = asked;
    target.set_ip(canonical(asked.ip()));
    let origin = dialer.policy().origin_at(Endpoint::from(target));
    if target == PROXY || origin.is_some() {
        let (theirs, ours) = loopback_pair(asked).await?;
        return Ok((theirs, Some((ours, origin))));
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
