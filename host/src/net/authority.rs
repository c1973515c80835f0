//! The certificate with which the proxy stands in for `[[http]]` origins.
//!
//! Its authority is made for one jail, may sign only for those origins, and signs once. The
//! authority's key is then dropped, and the certificate's own never leaves the host's memory.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use tokio::io::BufReader;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::socket::Connection;
use super::tls::{READ_AHEAD_BYTES, provider};
use crate::policy::net::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A jail can last as long as a service does.
const DAYS_VALID: u32 = 3650;

#[derive(Clone)]
pub(super) struct Authority {
    /// What children must trust, in DER.
    pub certificate: Arc<[u8]>,
    acceptor: TlsAcceptor,
}

impl Authority {
    pub fn new(hosts: &[&Host]) -> io::Result<Self> {
        Self::make(hosts).map_err(io::Error::other)
    }

    fn make(hosts: &[&Host]) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut root = parameters("Lockgate authority for one run", Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        root.name_constraints = Some(limited_to(hosts));
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;

        let mut leaf =
            parameters("Lockgate proxy", hosts.iter().map(ToString::to_string).collect())?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &root)?.der().clone()];

        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(Self { certificate: (**root.der()).into(), acceptor: Arc::new(config).into() })
    }

    /// Takes the server's part in a client's handshake.
    pub async fn accept(&self, client: Connection) -> io::Result<Connection> {
        let stream = BufReader::with_capacity(READ_AHEAD_BYTES, client.stream);
        Ok(Connection { stream: Box::new(self.acceptor.accept(stream).await?), ..client })
    }
}

fn parameters(title: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, title);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(DAY);
    parameters.not_before = now - DAY;
    parameters.not_after = now + DAY * DAYS_VALID;
    Ok(parameters)
}

/// A kind of name that a constraint does not mention is free, so both kinds are always mentioned.
fn limited_to(hosts: &[&Host]) -> NameConstraints {
    let only = |address: IpAddr| {
        let bits = if address.is_ipv4() { 32 } else { 128 };
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits))
    };
    let granted = hosts.iter().map(|host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.clone()),
        Host::Address(address) => only(*address),
    });
    let nowhere = [
        GeneralSubtree::DnsName("invalid".into()),
        only(Ipv4Addr::UNSPECIFIED.into()),
        only(Ipv6Addr::UNSPECIFIED.into()),
    ];
    NameConstraints {
        permitted_subtrees: granted.chain(nowhere).collect(),
        excluded_subtrees: Vec::new(),
    }
}
