//! The resolver inside a view. It answers for granted names with made-up addresses, and asks nobody
//! about any other name.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, UdpSocket as StdSocket};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::dns::{Query, Reply};
use crate::base::lock::lock;
use crate::confine::{ProvidedFile, RESOLVER};
use crate::net::{DialError, Dialer, LookupError};
use crate::policy::net::{Host, LOCALHOST};

/// Further queries wait in the socket's buffer.
const MAX_OPEN_QUERIES: usize = 64;
const MAX_ASKERS: usize = 256;
/// A question fits in this much. What follows it is not read.
const QUERY_BYTES: usize = 512;

pub(super) struct Resolver {
    dialer: Dialer,
    /// The local port of each socket that was lately connected to the resolver, and its process.
    askers: Mutex<VecDeque<(u16, u32)>>,
}

impl Resolver {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { dialer, askers: Mutex::default() })
    }

    /// The settings that send a view's lookups here.
    pub fn files(&self) -> impl Iterator<Item = ProvidedFile> {
        let file =
            |name, replaces, contents| ProvidedFile { name, contents, variables: &[], replaces };
        // The dot keeps the C library from taking a search domain from the machine's name.
        let settings = format!("nameserver {}\nsearch .\n", RESOLVER.ip());
        let hosts = fs::read_to_string("/etc/hosts").ok().and_then(|it| self.without_granted(&it));
        let hosts = hosts.map(|contents| file("hosts", Some("/etc/hosts"), contents));
        [file("resolv.conf", Some("/etc/resolv.conf"), settings)].into_iter().chain(hosts)
    }

    /// A granted name in the hosts file would lead to its address, where the name's grant does not
    /// apply. None if there is no such name.
    fn without_granted(&self, hosts: &str) -> Option<String> {
        let is_granted = |word: &&str| match Host::parse(word) {
            Ok(Host::Name(name)) => name != LOCALHOST && self.dialer.knows_name(&name),
            _ => false,
        };
        let lines = hosts.lines().filter_map(|line| line.split('#').next());
        let mut lines = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace())));
        lines.iter().flatten().find(|word| is_granted(word))?;
        lines.iter_mut().for_each(|words| words.retain(|word| !is_granted(word)));
        Some(lines.iter().filter(|words| words.len() > 1).map(|it| it.join(" ") + "\n").collect())
    }

    pub fn note_asker(&self, port: u16, pid: u32) {
        let mut askers = lock(&self.askers);
        askers.truncate(MAX_ASKERS - 1);
        askers.push_front((port, pid));
    }

    pub async fn serve(self: Arc<Self>, socket: OwnedFd) -> io::Result<()> {
        let socket = Arc::new(UdpSocket::from_std(StdSocket::from(socket))?);
        let mut open = JoinSet::new();
        loop {
            while open.len() >= MAX_OPEN_QUERIES {
                open.join_next().await;
            }
            let mut message = Vec::with_capacity(QUERY_BYTES);
            let (_, client) = socket.recv_buf_from(&mut message).await?;
            let (resolver, socket) = (self.clone(), socket.clone());
            open.spawn(async move {
                if let Some(query) = Query::parse(&message) {
                    let reply = query.reply(resolver.answer(&query, client.port()).await);
                    // A client that gets no reply asks again.
                    let _ = socket.send_to(&reply, client).await;
                }
            });
        }
    }

    async fn answer(&self, query: &Query<'_>, port: u16) -> Reply {
        let Some(Ok(Host::Name(name))) = query.name.as_deref().map(Host::parse) else {
            return Reply::NoSuchName;
        };
        if !query.wants_ipv4 {
            return Reply::Nothing;
        }
        if name == LOCALHOST {
            return Reply::Address(Ipv4Addr::LOCALHOST);
        }
        // Many programs look up the machine's own name as they start, which is worth no denial.
        let machine = rustix::system::uname();
        let is_own = machine.nodename().to_bytes().eq_ignore_ascii_case(name.as_bytes());
        if is_own && !self.dialer.knows_name(&name) {
            return Reply::NoSuchName;
        }
        // The broker never sees a socket that sends without connecting, so its process is unknown.
        let pid = lock(&self.askers).iter().find(|it| it.0 == port).map_or(0, |it| it.1);
        match self.dialer.for_process(pid).stand_in_for(&name).await {
            Ok(address) => Reply::Address(address),
            Err(DialError::Denied(_) | DialError::Unresolved(LookupError::NoSuchName)) => {
                Reply::NoSuchName
            }
            Err(_) => Reply::Failure,
        }
    }
}
