//! TLS for a guest's requests, which trusts what the system trusts.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use wasmtime_wasi_http::Error;

use crate::policy::net::Host;

static CONFIG: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!(
            "found no trusted certificates, so HTTPS will fail: install ca-certificates, or set SSL_CERT_FILE"
        );
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is quick to build")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // All guests share this, and a resumed session would tell a server that two of them are related.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config.into())
});

pub(super) async fn handshake(host: &Host, stream: TcpStream) -> Result<TlsStream<Quiet>, Error> {
    let name = match host {
        Host::Name(name) => {
            ServerName::try_from(name.clone()).or(Err(Error::HttpRequestUriInvalid))?
        }
        Host::Address(address) => (*address).into(),
    };
    let config = CONFIG.clone().or(Err(Error::ConfigurationError))?;
    TlsConnector::from(config).connect(name, Quiet(stream)).await.map_err(|error: io::Error| {
        tracing::debug!("TLS failed: {}", crate::base::text::escaped(&error.to_string()));
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Error::TlsCertificateError,
            _ => Error::TlsProtocolError,
        }
    })
}

/// A stream without vectored writes. rustls would use those, and they alone can raise SIGPIPE.
pub(super) struct Quiet(TcpStream);

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for Quiet {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Polled<()> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl AsyncWrite for Quiet {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
