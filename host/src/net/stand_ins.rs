//! Made-up addresses for names. A program that connects to one has named a host, which is then judged
//! and resolved as if the program had asked the proxy.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use crate::base::lock::lock;
use crate::confine::STAND_IN_PREFIX;
use crate::policy::net::{Endpoint, Host};

/// Beyond this many, the oldest name is forgotten, and must be looked up again.
const MAX_NAMES: usize = 4096;
/// The last two numbers of an address. The range is far longer than the table, so a forgotten address
/// stays meaningless for a long time before it stands for another name.
const NUMBERS: std::ops::Range<u16> = 2..u16::MAX;

#[derive(Default)]
pub(super) struct StandIns(Mutex<VecDeque<Entry>>);

struct Entry {
    number: u16,
    name: String,
    is_absolute: bool,
}

impl StandIns {
    pub fn address_of(&self, name: &str, is_absolute: bool) -> Ipv4Addr {
        let mut entries = lock(&self.0);
        if let Some(known) =
            entries.iter().find(|it| it.name == name && it.is_absolute == is_absolute)
        {
            return address(known.number);
        }
        let next = entries.back().map(|last| last.number + 1).filter(|it| NUMBERS.contains(it));
        let number = next.unwrap_or(NUMBERS.start);
        if entries.len() == MAX_NAMES {
            entries.pop_front();
        }
        entries.push_back(Entry { number, name: name.into(), is_absolute });
        address(number)
    }

    /// The name and port that `asked` stands for, or else `asked` itself.
    pub fn endpoint_at(&self, asked: SocketAddr) -> Endpoint {
        let ip = asked.ip().to_canonical();
        match lock(&self.0).iter().find(|it| IpAddr::V4(address(it.number)) == ip) {
            Some(Entry { name, is_absolute, .. }) => Endpoint {
                host: Host::Name(name.clone()),
                port: asked.port(),
                is_absolute: *is_absolute,
            },
            None => asked.into(),
        }
    }
}

fn address(number: u16) -> Ipv4Addr {
    let ([a, b], [c, d]) = (STAND_IN_PREFIX, number.to_be_bytes());
    Ipv4Addr::new(a, b, c, d)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_address_does_not_come_to_mean_another_name() {
        let table = StandIns::default();
        let first = SocketAddr::from((table.address_of("first.test", false), 80));
        assert_eq!(table.endpoint_at(first).host, Host::Name("first.test".into()));
        (0..MAX_NAMES).for_each(|index| _ = table.address_of(&format!("{index}.test"), false));
        assert_eq!(table.endpoint_at(first), first.into());
        assert_eq!(lock(&table.0).len(), MAX_NAMES);
    }
}
