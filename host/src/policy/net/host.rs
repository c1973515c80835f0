//! Hosts and ports as text. Each host has one canonical form, so that every spelling of it gets the
//! same verdict.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

pub const LOCALHOST: &str = "localhost";
pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The limits of DNS.
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// Enough for the longest name in any script, before it is converted to ASCII.
const MAX_TEXT_BYTES: usize = 1024;

const BAD_HOST: &str = "that is not a host name or an IP address";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// In lower-case ASCII, with no final dot.
    Name(String),
    /// As [`canonical`] gives it.
    Address(IpAddr),
}

/// The address that a connection to `address` reaches. Linux takes the unspecified one for loopback.
pub fn canonical(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

impl Host {
    /// Reads a host as a browser would, so `0x7f.1` and `2130706433` are both 127.0.0.1.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_TEXT_BYTES || text.contains('%') {
            return Err(BAD_HOST);
        }
        let address: IpAddr = match (text.parse::<Ipv6Addr>(), url::Host::parse(text)) {
            (Ok(address), _) | (_, Ok(url::Host::Ipv6(address))) => address.into(),
            (_, Ok(url::Host::Ipv4(address))) => address.into(),
            (_, Ok(url::Host::Domain(name))) => return Self::name(&name),
            (Err(_), Err(_)) => return Err(BAD_HOST),
        };
        Ok(Self::Address(canonical(address)))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.rsplit('.').next() == Some(LOCALHOST),
            Self::Address(address) => address.is_loopback(),
        }
    }

    fn name(name: &str) -> Result<Self, &'static str> {
        let name = name.strip_suffix('.').unwrap_or(name);
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_valid = name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label);
        if is_valid { Ok(Self::Name(name.into())) } else { Err(BAD_HOST) }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// Whether `host` is a name that ends in a dot, to which a resolver may add no search domain.
pub fn is_absolute(host: &str) -> bool {
    host.len() <= MAX_TEXT_BYTES
        && matches!(url::Host::parse(host), Ok(url::Host::Domain(name)) if name.ends_with('.'))
}

/// What a request names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    /// None asks about any port, as a name lookup does.
    pub port: Option<u16>,
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            return Err("a destination is HOST:PORT, as in example.com:443, and not a URL");
        }
        let (host, port) = split_port(text)?;
        Ok(Self { host: Host::parse(host)?, port })
    }

    pub fn named(name: &str, port: Option<u16>) -> Self {
        Self { host: Host::Name(name.into()), port }
    }

    pub fn at(address: IpAddr, port: Option<u16>) -> Self {
        Self { host: Host::Address(canonical(address)), port }
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self::at(address.ip(), Some(address.port()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.port) {
            (host, None) => host.fmt(f),
            (Host::Name(name), Some(port)) => write!(f, "{name}:{port}"),
            (Host::Address(address), Some(port)) => SocketAddr::new(*address, port).fmt(f),
        }
    }
}

/// What a grant names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    hosts: Hosts,
    /// None is every port.
    pub port: Option<u16>,
    /// True if the name was written with a final dot.
    pub is_absolute: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Name(String),
    /// `*.name`, kept as `.name`.
    EndingIn(String),
    Range(IpNet),
}

impl Scope {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (hosts, port) = split_port(text)?;
        let is_absolute = is_absolute(hosts.trim_start_matches("*."));
        let hosts = if let Some(parent) = hosts.strip_prefix("*.") {
            let Host::Name(parent) = Host::parse(parent)? else { return Err(BAD_HOST) };
            Hosts::EndingIn(format!(".{parent}"))
        } else if hosts.contains('/') {
            Hosts::Range(parse_range(hosts)?)
        } else {
            match Host::parse(hosts)? {
                Host::Name(name) => Hosts::Name(name),
                // `8080` and `10.1` are addresses too, but as a grant they are far likelier slips.
                Host::Address(_) if unbracketed(hosts).parse::<IpAddr>().is_err() => {
                    return Err("an IPv4 address is four decimal numbers");
                }
                Host::Address(address) => Hosts::Range(address.into()),
            }
        };
        Ok(Self { hosts, port, is_absolute })
    }

    pub fn covers(&self, destination: &Destination) -> bool {
        let port_fits = self.port.zip(destination.port).is_none_or(|(own, asked)| own == asked);
        port_fits
            && match (&self.hosts, &destination.host) {
                (Hosts::Name(own), Host::Name(name)) => own == name,
                (Hosts::EndingIn(end), Host::Name(name)) => name.ends_with(end),
                (Hosts::Range(range), Host::Address(address)) => range.contains(address),
                (Hosts::Name(own), Host::Address(address)) => {
                    own == LOCALHOST && LOOPBACK.contains(address)
                }
                (Hosts::Range(range), Host::Name(name)) => {
                    name == LOCALHOST && LOOPBACK.iter().any(|address| range.contains(address))
                }
                (Hosts::EndingIn(_), Host::Address(_)) => false,
            }
    }
}

fn parse_range(text: &str) -> Result<IpNet, &'static str> {
    let range: IpNet = unbracketed(text).parse().or(Err("that is not a CIDR range"))?;
    if range != range.trunc() {
        return Err("a CIDR range starts at its first address");
    }
    // Requests are judged in their IPv4 form, so `::ffff:10.0.0.0/104` has to become `10.0.0.0/8`.
    Ok(match (range, range.addr().to_canonical()) {
        (IpNet::V6(_), first @ IpAddr::V4(_)) => {
            IpNet::new(first, range.prefix_len().saturating_sub(96)).unwrap_or(range)
        }
        _ => range,
    })
}

fn unbracketed(text: &str) -> &str {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

/// The last colon starts a port, unless it is part of a bare IPv6 address.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('/') => {
            let is_decimal = port.bytes().all(|byte| byte.is_ascii_digit());
            let port = port.parse().ok().filter(|&port| is_decimal && port != 0);
            Ok((host, Some(port.ok_or("a port is a number from 1 to 65535")?)))
        }
        _ => Ok((text, None)),
    }
}
