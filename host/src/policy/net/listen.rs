//! Grants to accept TCP connections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::policy::{Decision, Origin, Policy, PolicyError};

const FORM: &str = "write [ADDRESS:]PORT, as in 8080, 0.0.0.0:8080 or [::1]:8080";

/// An entry of `listen`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a port, or \"ADDRESS:PORT\"")]
pub(crate) enum ListenSpec {
    Port(u16),
    Text(String),
}

impl ListenSpec {
    pub fn text(&self) -> String {
        match self {
            Self::Port(port) => port.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct ListenGrant {
    pub address: SocketAddr,
    pub origin: Origin,
}

impl ListenGrant {
    pub(in crate::policy) fn new(typed: &str, origin: Origin) -> Result<Self, PolicyError> {
        Ok(Self { address: parse_listener(typed).map_err(|cause| origin.error(cause))?, origin })
    }
}

/// Reads `[ADDRESS:]PORT`.
pub(crate) fn parse_listener(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address: SocketAddr = match port {
        Ok(port) => (Ipv4Addr::LOCALHOST, port).into(),
        Err(_) => text.parse().or(Err(FORM))?,
    };
    if address.port() == 0 {
        return Err("a port is a number from 1 to 65535");
    }
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

impl Policy {
    pub(crate) fn listen_grants(&self) -> &[ListenGrant] {
        &self.0.listen
    }

    /// Where a socket that asks for `asked` is reached, and whether it may be. A server's choice among
    /// the loopback and wildcard addresses is seldom deliberate, so a grant of the port overrides it.
    pub(crate) fn decide_listen(&self, asked: SocketAddr) -> (SocketAddr, Decision) {
        let (ip, port) = (asked.ip().to_canonical(), asked.port());
        let is_local = ip.is_loopback() || ip.is_unspecified();
        let of_port = || self.0.listen.iter().filter(|grant| grant.address.port() == port);
        let grant = (of_port().find(|grant| grant.address.ip() == ip))
            .or_else(|| of_port().find(|it| is_local && it.address.is_ipv4() == ip.is_ipv4()))
            .or_else(|| of_port().find(|_| is_local));
        let address = match grant {
            Some(grant) => grant.address,
            None if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, port).into(),
            None => (ip, port).into(),
        };
        (address, self.decide_exactly(address))
    }

    /// Answers `listen [ADDRESS:]PORT`: whether connections to that address can be accepted.
    pub(in crate::policy) fn check_listen(&self, text: &str) -> Decision {
        parse_listener(text).map_or_else(Decision::deny, |address| self.decide_exactly(address))
    }

    fn decide_exactly(&self, address: SocketAddr) -> Decision {
        let covers = |own: IpAddr| {
            own == address.ip() || own.is_unspecified() && own.is_ipv4() == address.is_ipv4()
        };
        let mut grants = self.0.listen.iter();
        match grants.find(|it| it.address.port() == address.port() && covers(it.address.ip())) {
            Some(grant) => Decision::allow(&grant.origin),
            None => Decision::deny("no listen grant covers it").granted_by(format!(
                "--allow-listen {}",
                crate::base::text::word(&address.to_string())
            )),
        }
    }
}
