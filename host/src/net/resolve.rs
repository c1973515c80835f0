//! Name lookups, through the system's resolver.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::thread;

use tokio::sync::{Semaphore, oneshot};

use crate::policy::net::{LOCALHOST, LOOPBACK, canonical};

/// A lookup cannot be cancelled, so each holds a thread until the resolver gives up. This many may
/// run in the whole process, and the rest wait.
static THREADS: Semaphore = Semaphore::const_new(64);
/// Whoever controls a name chooses how many addresses it has.
const MAX_ADDRESSES: usize = 16;

/// The addresses of `name`, in the order to try them. There is at least one.
pub(super) async fn addresses_of(name: &str) -> io::Result<Vec<IpAddr>> {
    // RFC 6761 reserves these names for loopback, so no server is asked about them.
    if name.rsplit('.').next() == Some(LOCALHOST) {
        return Ok(LOOPBACK.into());
    }
    let permit = THREADS.acquire().await.map_err(io::Error::other)?;
    let (reply, answer) = oneshot::channel();
    let query = (name.to_owned(), 0);
    thread::Builder::new().name("lockgate-lookup".into()).spawn(move || {
        let _ = reply.send(query.to_socket_addrs());
        drop(permit);
    })?;
    let found = answer.await.map_err(io::Error::other)??;
    let found = Vec::from_iter(found.take(MAX_ADDRESSES).map(|address| canonical(address.ip())));
    if found.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(found) }
}
