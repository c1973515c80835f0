//! Checked lookups and connections. A name is resolved once, and the connection goes to the very
//! address that was checked.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpStream;

use super::{private, resolve};
use crate::base::error::Error;
use crate::gate::{Child, Gate};
use crate::policy::net::{Destination, Host, LOCALHOST, LOOPBACK, canonical};
use crate::policy::{Decision, Request, Rule, Verdict};

/// How long one of a name's addresses may take to answer while others are still untried.
const PATIENCE_FOR_EACH: Duration = Duration::from_secs(5);

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum Failure {
    Denied(Error),
    Unresolved(io::Error),
    Unreachable(io::Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denial) => write!(f, "denied {denial}"),
            Self::Unresolved(error) => write!(f, "cannot resolve the name: {error}"),
            Self::Unreachable(error) => write!(f, "cannot connect: {error}"),
        }
    }
}

/// Reaches the network for a guest, or for one of its children.
#[derive(Clone)]
pub(crate) struct Dialer {
    gate: Gate,
    child: Option<(Arc<Rule>, Child)>,
}

impl Dialer {
    pub fn for_guest(gate: &Gate) -> Self {
        Self { gate: gate.clone(), child: None }
    }

    pub(super) fn for_child(gate: &Gate, rule: &Arc<Rule>, pid: u32) -> Self {
        Self { gate: gate.clone(), child: Some((rule.clone(), Child::new(rule, pid))) }
    }

    /// Connects to the first of the host's permitted addresses that answers.
    pub async fn connect(&self, host: &Host, port: u16) -> Result<TcpStream, Failure> {
        self.permit(&Destination { host: host.clone(), port: Some(port) }).await?;
        let addresses = match host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => self.usable_addresses(name, Some(port)).await?,
        };
        let mut failure = io::ErrorKind::NotFound.into();
        for (index, &address) in addresses.iter().enumerate() {
            let address = SocketAddr::new(address, port);
            if let Host::Name(name) = host {
                self.permit_answer(name, address).await?;
            }
            let is_last = index + 1 == addresses.len();
            let patience = if is_last { Duration::MAX } else { PATIENCE_FOR_EACH };
            match tokio::time::timeout(patience, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    // What is written here has been buffered once already.
                    let _ = stream.set_nodelay(true);
                    return Ok(stream);
                }
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(Failure::Unreachable(failure))
    }

    /// Resolves a name for a caller that will connect by address, through [`admit`](Self::admit).
    pub async fn look_up(&self, name: &str) -> Result<Vec<IpAddr>, Failure> {
        // `localhost` is sent to nobody, and a denial is more use once its port is known.
        if name != LOCALHOST {
            self.permit(&Destination::named(name, None)).await?;
        }
        self.usable_addresses(name, None).await
    }

    /// Decides on a connection to `address`, which the caller got by looking up each of `names`.
    pub async fn admit(&self, address: SocketAddr, names: &[String]) -> Result<(), Failure> {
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

    /// Those that need no further grant. If there are none it is all of them, to be denied by name.
    async fn usable_addresses(
        &self,
        name: &str,
        port: Option<u16>,
    ) -> Result<Vec<IpAddr>, Failure> {
        let all = resolve::addresses_of(name).await.map_err(Failure::Unresolved)?;
        let usable = Vec::from_iter(all.iter().copied().filter(|&address| {
            private::sort_of(address).is_none() || self.allows(&Destination::at(address, port))
        }));
        Ok(if usable.is_empty() { all } else { usable })
    }

    /// A private address is a request of its own, even when a granted name led to it.
    async fn permit_answer(&self, name: &str, address: SocketAddr) -> Result<(), Failure> {
        let Some(sort) = private::sort_of(address.ip()).filter(|_| name != LOCALHOST) else {
            return Ok(());
        };
        let mut decision = self.decide(&address.into());
        if let Some(reason) = &mut decision.reason {
            *reason = format!("{name} resolves to this {sort} address, which needs its own grant");
        }
        self.settle(&address.into(), decision).await
    }

    async fn permit_address(&self, address: SocketAddr) -> Result<(), Failure> {
        let mut decision = self.decide(&address.into());
        // A client that is given `localhost` tries both of its addresses. Where one is granted,
        // being refused the other is no news.
        decision.is_probe = decision.verdict == Verdict::Deny
            && LOOPBACK.contains(&canonical(address.ip()))
            && self.allows(&Destination::named(LOCALHOST, Some(address.port())));
        self.settle(&address.into(), decision).await
    }

    async fn permit(&self, destination: &Destination) -> Result<(), Failure> {
        self.settle(destination, self.decide(destination)).await
    }

    fn allows(&self, destination: &Destination) -> bool {
        self.decide(destination).verdict == Verdict::Allow
    }

    fn decide(&self, destination: &Destination) -> Decision {
        self.gate.policy().decide_net(self.child.as_ref().map(|(rule, _)| &**rule), destination)
    }

    async fn settle(&self, destination: &Destination, decision: Decision) -> Result<(), Failure> {
        let request = Request::Net(destination.to_string());
        let settled = match &self.child {
            None => self.gate.settle(&request, decision).await,
            Some((rule, child)) => {
                // A child with no grant gets this far only while it is watched, which must not open
                // a way that it would otherwise lack.
                let may_approve = self.gate.policy().grants_net_to(rule);
                self.gate.settle_for(child, &request, decision, may_approve).await
            }
        };
        settled.map_err(Failure::Denied)
    }
}
