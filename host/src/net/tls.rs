//! TLS from the host to a server.

use std::io;
use std::sync::{Arc, LazyLock};

use tokio::io::BufReader;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::DialError;
use super::socket::Connection;
use super::trust::TRUSTED;
use crate::policy::net::Host;

/// rustls asks for 4 KiB at a time, which would cost a system call each.
pub(super) const READ_AHEAD_BYTES: usize = 64 << 10;

static CONFIG: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(TRUSTED.certs.iter().cloned());
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // All guests share this, and a resumed session would tell a server that two of them are related.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config.into())
});

pub(super) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is quick to build")]
    rustls::crypto::ring::default_provider().into()
}

/// Starts TLS on `connection`, and verifies that the peer is `host`.
pub(super) async fn secure(connection: Connection, host: &Host) -> Result<Connection, DialError> {
    let handshake = async {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        let connector = TlsConnector::from(CONFIG.clone().map_err(io::Error::other)?);
        connector.connect(name, BufReader::with_capacity(READ_AHEAD_BYTES, connection.stream)).await
    };
    let stream = handshake.await.map_err(|error| {
        tracing::debug!("TLS failed: {}", crate::base::text::escaped(&error.to_string()));
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => DialError::Certificate(error),
            _ => DialError::Tls(error),
        }
    })?;
    Ok(Connection { stream: Box::new(stream), socket: connection.socket })
}
