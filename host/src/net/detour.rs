//! Leads a guest's sockets through the upstream proxy.
//!
//! Wasmtime connects such a socket by itself. So it is given the address of an entrance on loopback,
//! which serves that socket alone and relays it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use tokio::net::TcpSocket;
use tokio::sync::oneshot;

use super::relay::relay;
use super::socket::Connection;
use super::tasks::{Tasks, TeamNetwork};
use super::{DialError, Dialer};
use crate::base::lock::lock;
use crate::policy::net::Host;
use crate::wait::{self, CancelToken};

pub(crate) struct Detours {
    dialer: Dialer,
    /// By the number of the guest's socket.
    entrances: Mutex<HashMap<u32, Entrance>>,
    /// Started when the first socket needs it.
    tasks: Mutex<Option<Arc<Tasks>>>,
}

struct Entrance {
    address: SocketAddr,
    /// The address of the guest's socket.
    client: SocketAddr,
    asked: SocketAddr,
    /// Taken when the socket connects.
    unused: Option<TcpSocket>,
    /// Keeps the port from passing to another program while the guest's socket could connect to it.
    _reservation: OwnedFd,
    /// Cancelled when the guest's socket is known to be gone.
    dropped: CancelToken,
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl Detours {
    pub fn new(dialer: &Dialer) -> Self {
        Self { dialer: dialer.clone(), entrances: Mutex::default(), tasks: Mutex::default() }
    }

    /// Whether a socket may not connect to `asked` directly. An address that `was_resolved` on this
    /// machine belongs to a name under `no_proxy`.
    pub fn is_needed(&self, asked: SocketAddr, was_resolved: bool) -> bool {
        let endpoint = self.dialer.endpoint_at(asked);
        let has_proxy = || self.dialer.policy().proxy_for_tunnel(&endpoint.destination()).is_some();
        asked.port() != 0
            && (matches!(endpoint.host, Host::Name(_)) || !was_resolved && has_proxy())
    }

    /// Where the guest's `socket`, which is bound to `port`, must connect in order to reach `asked`.
    pub fn add(&self, socket: u32, port: u16, asked: SocketAddr) -> io::Result<SocketAddr> {
        let (entrance, loopback): (_, IpAddr) = match asked {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, Ipv6Addr::LOCALHOST.into()),
        };
        entrance.bind((loopback, 0).into())?;
        let address = entrance.local_addr()?;
        let entrance = Entrance {
            address,
            client: (loopback, port).into(),
            asked,
            _reservation: entrance.as_fd().try_clone_to_owned()?,
            unused: Some(entrance),
            dropped: CancelToken::new(),
        };
        lock(&self.entrances).insert(socket, entrance);
        Ok(address)
    }

    /// Forgets the sockets that the guest has dropped.
    pub fn retain(&self, mut is_open: impl FnMut(u32) -> bool) {
        lock(&self.entrances).retain(|&socket, _| is_open(socket));
    }

    /// What a socket that is connected to `peer` was asked to connect to.
    pub fn asked_for(&self, peer: SocketAddr) -> SocketAddr {
        lock(&self.entrances).values().find(|it| it.address == peer).map_or(peer, |it| it.asked)
    }

    /// If `address` is an unused entrance, judges and makes the connection behind it, and says whether
    /// that is allowed. Where it is allowed but fails, the entrance refuses the socket.
    pub async fn admit(&self, address: SocketAddr) -> Option<bool> {
        let (entrance, client, asked, dropped) = {
            let mut entrances = lock(&self.entrances);
            let found = entrances.values_mut().find(|it| it.address == address)?;
            (found.unused.take()?, found.client, found.asked, found.dropped.clone())
        };
        let Ok(tasks) = self.tasks() else { return Some(true) };
        let (dialer, lease) = (self.dialer.clone(), tasks.lease());
        let (mut report, verdict) = oneshot::channel();
        let serving = async move {
            let lease = lease.await?;
            let server = match wait::unless(report.closed(), dialer.connect_socket(asked)).await? {
                Err(DialError::Denied(_)) => return report.send(false).ok(),
                server => server.ok()?,
            };
            let listener = entrance.listen(16).ok()?;
            report.send(true).ok()?;
            let accepting = async {
                loop {
                    // Any program on this machine can connect here, and is turned away.
                    let (stream, peer) = listener.accept().await.ok()?;
                    if peer == client {
                        return Some(stream);
                    }
                }
            };
            let stream = wait::unless(dropped.cancelled(), accepting).await??;
            drop(listener);
            relay(Connection::plain(stream), server, &lease).await;
            Some(())
        };
        tasks.spawn(async { _ = serving.await });
        drop(tasks);
        Some(verdict.await.unwrap_or(true))
    }

    fn tasks(&self) -> io::Result<Arc<Tasks>> {
        let mut tasks = lock(&self.tasks);
        let start = || Tasks::new(&TeamNetwork::default()).map(Arc::new);
        let started = tasks.take().map_or_else(start, Ok)?;
        Ok(tasks.insert(started).clone())
    }
}
