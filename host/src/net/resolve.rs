//! Name lookups, through the system's resolver.

use std::net::IpAddr;
use std::{fmt, thread};

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use tokio::sync::{Semaphore, oneshot};

use crate::policy::net::{LOCALHOST, LOOPBACK, canonical};

/// A lookup cannot be cancelled, so each holds a thread until the resolver gives up. This many may
/// run in the whole process, and the rest wait.
static THREADS: Semaphore = Semaphore::const_new(64);
/// Whoever controls a name chooses how many addresses it has.
const MAX_ADDRESSES: usize = 16;

/// Why a name has no address. These are the three cases that WASI tells apart.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LookupError {
    NoSuchName,
    Temporary,
    Permanent,
}

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSuchName => "it has no address",
            Self::Temporary => "the resolver failed for now",
            Self::Permanent => "the resolver failed",
        })
    }
}

/// The addresses of `name`, in the order to try them. There is at least one. The resolver adds no
/// search domain to a name that `is_absolute`.
pub(super) async fn addresses_of(
    name: &str,
    is_absolute: bool,
) -> Result<Vec<IpAddr>, LookupError> {
    // RFC 6761 reserves these names for loopback, so no server is asked about them.
    if name.rsplit('.').next() == Some(LOCALHOST) {
        return Ok(LOOPBACK.into());
    }
    let permit = THREADS.acquire().await.or(Err(LookupError::Temporary))?;
    let (reply, answer) = oneshot::channel();
    let query = if is_absolute { format!("{name}.") } else { name.to_owned() };
    let started = thread::Builder::new().name("lockgate-lookup".into()).spawn(move || {
        let _ = reply.send(ask_system(&query));
        drop(permit);
    });
    started.or(Err(LookupError::Temporary))?;
    let found = alternate_families(answer.await.or(Err(LookupError::Temporary))??);
    if found.is_empty() { Err(LookupError::NoSuchName) } else { Ok(found) }
}

fn ask_system(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    /// glibc's code for a name that has addresses, but none of the family that was asked for.
    const EAI_ADDRFAMILY: i32 = -9;
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found.flatten().map(|entry| canonical(entry.sockaddr.ip())).collect()),
        Err(error) => Err(match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => LookupError::NoSuchName,
            _ if error.error_num() == EAI_ADDRFAMILY => LookupError::NoSuchName,
            LookupErrorKind::Again | LookupErrorKind::Memory | LookupErrorKind::System => {
                LookupError::Temporary
            }
            _ => LookupError::Permanent,
        }),
    }
}

/// Takes IPv6 and IPv4 addresses in turn, so that a family which does not work delays only one try.
fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let starts_with_v6 = addresses.first().is_some_and(IpAddr::is_ipv6);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv6() == starts_with_v6);
    let turns = 0..preferred.len().max(others.len());
    let in_turn = turns.flat_map(|turn| [preferred.get(turn), others.get(turn)]);
    in_turn.flatten().copied().take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_addresses_of_one_family_do_not_crowd_out_the_other() {
        let v6 = (1..=20).map(|last| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, last]));
        let v4 = IpAddr::from([192, 0, 2, 1]);
        let ordered = alternate_families(v6.chain([v4]).collect());
        assert_eq!((ordered.len(), ordered[1]), (MAX_ADDRESSES, v4));
    }
}
