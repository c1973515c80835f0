//! One port of one host, and the origin of a URL.

use std::fmt;
use std::net::SocketAddr;

use super::host::{Destination, Host, LOCALHOST, LOOPBACK, is_absolute, split_port};

/// Where to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
    /// True if the name was written with a final dot. That changes the lookup, but no verdict.
    pub is_absolute: bool,
}

impl Endpoint {
    /// Reads `HOST:PORT`, or `HOST` alone if there is a `default_port`.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, &'static str> {
        let Destination { host, port } = Destination::parse(text)?;
        let port = port.or(default_port).ok_or("the port is missing")?;
        Ok(Self { host, port, is_absolute: is_absolute(split_port(text)?.0) })
    }

    pub fn destination(&self) -> Destination {
        Destination { host: self.host.clone(), port: Some(self.port) }
    }

    /// `HOST:PORT`, with the name's final dot if it had one.
    pub fn as_written(&self) -> String {
        match &self.host {
            Host::Name(name) if self.is_absolute => format!("{name}.:{}", self.port),
            _ => self.destination().to_string(),
        }
    }

    /// Whether a connection to `other` can end here, as far as is known without a lookup.
    pub fn is_reached_by(&self, other: &Destination) -> bool {
        other.port == Some(self.port)
            && match (&self.host, &other.host) {
                (Host::Name(name), Host::Address(address))
                | (Host::Address(address), Host::Name(name)) => {
                    name == LOCALHOST && LOOPBACK.contains(address)
                }
                (own, other) => own == other,
            }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: Destination::from(address).host, port: address.port(), is_absolute: false }
    }
}

/// The scheme, host and port of an HTTP URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebOrigin {
    /// True for `https`.
    pub is_secure: bool,
    pub endpoint: Endpoint,
}

impl WebOrigin {
    pub fn parse(is_secure: bool, authority: &str) -> Result<Self, &'static str> {
        let endpoint = Endpoint::parse(authority, Some(default_port(is_secure)))?;
        Ok(Self { is_secure, endpoint })
    }

    /// The origin of `url`, and the text after it.
    pub fn split_url(url: &str) -> Result<(Self, &str), &'static str> {
        let (is_secure, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("a URL starts with https:// or http://"),
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("the URL may not hold a user name or a password");
        }
        Ok((Self::parse(is_secure, authority)?, rest))
    }

    /// As `==`, except that a final dot makes no difference.
    pub fn is_same(&self, other: &Self) -> bool {
        self.is_secure == other.is_secure
            && self.endpoint.destination() == other.endpoint.destination()
    }

    /// The host, and the port unless it is the scheme's own. This is the value of a `Host` header.
    pub fn authority(&self) -> String {
        let whole = self.endpoint.destination().to_string();
        whole.strip_suffix(&format!(":{}", default_port(self.is_secure))).unwrap_or(&whole).into()
    }
}

impl fmt::Display for WebOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority())
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}
