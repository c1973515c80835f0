//! Checked lookups and connections. A name is resolved once, and the connection goes to the very
//! address that was checked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use super::socket::Connection;
use super::stand_ins::StandIns;
use super::{LookupError, private, race, resolve, upstream};
use crate::base::error::Error;
use crate::gate::{Child, Gate};
use crate::policy::net::{Destination, Endpoint, Host, LOCALHOST, LOOPBACK, canonical};
use crate::policy::{Decision, Policy, Request, Rule, Verdict};

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum DialError {
    Denied(Error),
    /// An `[[http]]` table does not allow the request.
    Forbidden(Error),
    Unresolved(LookupError),
    Unreachable(io::Error),
    /// The server's certificate is not valid for its name.
    #[cfg(feature = "http")]
    Certificate(io::Error),
    Tls(io::Error),
    /// The upstream proxy cannot be reached, or has refused.
    Upstream(String),
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denial) | Self::Forbidden(denial) => write!(f, "denied {denial}"),
            Self::Unresolved(error) => write!(f, "cannot resolve the name: {error}"),
            Self::Unreachable(error) => write!(f, "cannot connect: {error}"),
            #[cfg(feature = "http")]
            Self::Certificate(error) => write!(f, "cannot verify the server: {error}"),
            Self::Upstream(cause) => write!(f, "the upstream proxy failed: {cause}"),
            Self::Tls(error) => write!(f, "cannot start TLS: {error}"),
        }
    }
}

/// Reaches the network for a guest, or for one of its children.
#[derive(Clone)]
pub(crate) struct Dialer {
    gate: Gate,
    /// The rule of the children that it serves. None if it serves the guest.
    rule: Option<Arc<Rule>>,
    child: Option<Child>,
    stand_ins: Arc<StandIns>,
    /// True if it connects for a request that an `[[http]]` table has allowed.
    is_for_table: bool,
}

impl Dialer {
    pub fn for_guest(gate: &Gate) -> Self {
        let stand_ins = Arc::default();
        Self { gate: gate.clone(), rule: None, child: None, stand_ins, is_for_table: false }
    }

    pub(super) fn for_rule(gate: &Gate, rule: &Arc<Rule>) -> Self {
        Self { rule: Some(rule.clone()), ..Self::for_guest(gate) }
    }

    /// The same dialer, whose decisions are recorded as those of one of the rule's processes.
    pub(super) fn for_process(&self, pid: u32) -> Self {
        Self { child: self.rule().map(|rule| Child::new(rule, pid)), ..self.clone() }
    }

    pub(super) fn for_table(&self, is_for_table: bool) -> Self {
        Self { is_for_table, ..self.clone() }
    }

    pub(super) fn policy(&self) -> Policy {
        self.gate.policy()
    }

    /// Judges a connection, and makes it.
    pub(super) async fn connect(&self, endpoint: &Endpoint) -> Result<Connection, DialError> {
        self.permit(&endpoint.destination()).await?;
        self.dial(endpoint).await
    }

    /// As [`connect`](Self::connect), for a socket's address, which may stand in for a name.
    pub(super) async fn connect_socket(&self, asked: SocketAddr) -> Result<Connection, DialError> {
        let endpoint = self.endpoint_at(asked);
        match endpoint.host {
            Host::Address(_) => self.permit_address(asked).await?,
            Host::Name(_) => self.permit(&endpoint.destination()).await?,
        }
        self.dial(&endpoint).await
    }

    /// `endpoint`, with a final dot if its grant has one.
    pub(super) fn spelled_as_granted(&self, endpoint: &Endpoint) -> Endpoint {
        let is_absolute = endpoint.is_absolute
            || self.policy().grants_only_absolute(self.rule(), &endpoint.destination());
        Endpoint { is_absolute, ..endpoint.clone() }
    }

    pub(super) fn endpoint_at(&self, asked: SocketAddr) -> Endpoint {
        self.stand_ins.endpoint_at(asked)
    }

    pub fn may_listen(&self) -> bool {
        !self.policy().listen_grants().is_empty()
    }

    /// Whether `address` is the very address of a `listen` grant.
    pub fn is_granted_listener(&self, address: SocketAddr) -> bool {
        self.policy().listen_grants().iter().any(|grant| grant.address == address)
    }

    /// Records a wish to listen at `asked`, and returns the address that is granted for it.
    pub fn admit_listener(&self, asked: SocketAddr) -> Option<SocketAddr> {
        // No grant can name a port that the kernel is to choose.
        if asked.port() == 0 {
            return None;
        }
        let (address, decision) = self.policy().decide_listen(asked);
        let request = Request::Listen(address.to_string());
        // Binding cannot wait, so the approval hook is not asked, and one poll is enough.
        let recording = pin!(self.record(&request, decision, false));
        let recorded = recording.poll(&mut Context::from_waker(Waker::noop()));
        matches!(recorded, Poll::Ready(Ok(()))).then_some(address)
    }

    /// Whether a `net` grant or an `[[http]]` table covers some port of `name`.
    pub(super) fn knows_name(&self, name: &str) -> bool {
        self.policy().has_http_name(name) || self.allows(&Destination::named(name, None))
    }

    /// A made-up address for `name`, if it may be looked up and it exists.
    pub(super) async fn stand_in_for(&self, name: &str) -> Result<Ipv4Addr, DialError> {
        // The name of an origin is looked up only for a request that its table allows.
        if !self.policy().has_http_name(name) {
            self.look_up(name, false).await?;
        }
        Ok(self.stand_ins.address_of(name, false))
    }

    /// Connects to an endpoint that has been allowed. A private address behind its name has not.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Connection, DialError> {
        if let Some(proxy) = self.policy().proxy_for_tunnel(&endpoint.destination()) {
            return upstream::tunnel(&proxy, &self.spelled_as_granted(endpoint)).await;
        }
        let Endpoint { ref host, port, is_absolute } = *endpoint;
        let stream = match host {
            Host::Address(address) => {
                race::first_to_answer(&[*address], port, |_| async { Ok(()) }).await?
            }
            Host::Name(name) => {
                let addresses = self.usable_addresses(name, Some(port), is_absolute).await?;
                race::first_to_answer(&addresses, port, |it| self.permit_answer(name, it)).await?
            }
        };
        Ok(Connection::plain(stream))
    }

    /// Resolves a name for a caller that will connect by address, through [`admit`](Self::admit).
    pub async fn look_up(&self, name: &str, is_absolute: bool) -> Result<Vec<IpAddr>, DialError> {
        // `localhost` is sent to nobody, and a denial is more use once its port is known.
        if name != LOCALHOST {
            self.permit(&Destination::named(name, None)).await?;
        }
        // Behind a proxy, the machine's own resolver often knows no outside name.
        if self.policy().proxy_for_tunnel(&Destination::named(name, None)).is_some() {
            return Ok(vec![self.stand_ins.address_of(name, is_absolute).into()]);
        }
        self.usable_addresses(name, None, is_absolute).await
    }

    /// Decides on a connection to `address`, which the caller got by looking up each of `names`.
    pub async fn admit(&self, address: SocketAddr, names: &[String]) -> Result<(), DialError> {
        let by_name = |name: &str| Destination::named(name, Some(address.port()));
        let name = match names.iter().find(|name| self.allows(&by_name(name))) {
            // A grant of one loopback address covers `localhost`, but not the other address.
            Some(name) if name == LOCALHOST => None,
            Some(name) => Some(name),
            None if self.allows(&address.into()) => None,
            None => names.last(),
        };
        let Some(name) = name else { return self.permit_address(address).await };
        self.permit(&by_name(name)).await?;
        self.permit_answer(name, address).await
    }

    /// The addresses of `name` that need no further grant. If there are none, it returns them all, so
    /// that the denial can name one.
    async fn usable_addresses(
        &self,
        name: &str,
        port: Option<u16>,
        is_absolute: bool,
    ) -> Result<Vec<IpAddr>, DialError> {
        let is_absolute = is_absolute
            || self
                .gate
                .policy()
                .grants_only_absolute(self.rule(), &Destination::named(name, port));
        let all = resolve::addresses_of(name, is_absolute).await.map_err(DialError::Unresolved)?;
        let usable = Vec::from_iter(all.iter().copied().filter(|&address| {
            private::sort_of(address).is_none() || self.allows(&Destination::at(address, port))
        }));
        Ok(if usable.is_empty() { all } else { usable })
    }

    /// A private address is a request of its own, even when a granted name led to it.
    async fn permit_answer(&self, name: &str, address: SocketAddr) -> Result<(), DialError> {
        if !self.is_for_table && self.policy().http_grant_at(&address.into()).is_some() {
            return self.permit(&address.into()).await;
        }
        let Some(sort) = private::sort_of(address.ip()).filter(|_| name != LOCALHOST) else {
            return Ok(());
        };
        let mut decision = self.decide(&address.into());
        if let Some(reason) = &mut decision.reason {
            *reason = format!("{name} resolves to this {sort} address, which needs its own grant");
        }
        self.settle(&address.into(), decision).await
    }

    async fn permit_address(&self, address: SocketAddr) -> Result<(), DialError> {
        let mut decision = self.decide(&address.into());
        // A client that is given `localhost` tries both of its addresses. Where one is granted,
        // being refused the other is no news.
        decision.is_probe = decision.verdict == Verdict::Deny
            && LOOPBACK.contains(&canonical(address.ip()))
            && self.allows(&Destination::named(LOCALHOST, Some(address.port())));
        self.settle(&address.into(), decision).await
    }

    pub(super) async fn permit(&self, destination: &Destination) -> Result<(), DialError> {
        self.settle(destination, self.decide(destination)).await
    }

    fn allows(&self, destination: &Destination) -> bool {
        self.decide(destination).verdict == Verdict::Allow
    }

    fn decide(&self, destination: &Destination) -> Decision {
        match self.is_for_table {
            true => self.policy().decide_by_net_grants(self.rule(), destination),
            false => self.policy().decide_net(self.rule(), destination),
        }
    }

    fn rule(&self) -> Option<&Rule> {
        self.rule.as_deref()
    }

    async fn settle(&self, destination: &Destination, decision: Decision) -> Result<(), DialError> {
        let request = Request::Net(destination.to_string());
        self.record(&request, decision, true).await.map_err(DialError::Denied)
    }

    /// Records a decision. A denial is first offered to the approval hook, if it `may_be_approved`.
    pub(super) async fn record(
        &self,
        request: &Request,
        decision: Decision,
        may_be_approved: bool,
    ) -> Result<(), Error> {
        // A child with no grant gets this far only while it is watched, which must not open a way
        // that it would otherwise lack.
        let has_network = self.rule().is_none_or(|rule| self.policy().grants_net_to(rule));
        let child = self.child.as_ref();
        self.gate.settle_as(child, request, decision, may_be_approved && has_network).await
    }
}
