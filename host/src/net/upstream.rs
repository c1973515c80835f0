//! Connections to and through the upstream proxy.

use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;

use super::socket::Connection;
use super::{DialError, http, race, resolve, secure};
use crate::policy::net::{Endpoint, Host, ProxyServer};

/// The operator chose the proxy, so its own address needs no grant.
pub(super) async fn connect(proxy: &ProxyServer) -> Result<Connection, DialError> {
    let Endpoint { host, port, is_absolute } = &proxy.url.endpoint;
    let connecting = async {
        let addresses = match host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                resolve::addresses_of(name, *is_absolute).await.map_err(DialError::Unresolved)?
            }
        };
        let stream = race::first_to_answer(&addresses, *port, |_| async { Ok(()) }).await?;
        let connection = Connection::plain(stream);
        if proxy.url.is_secure { secure(connection, host).await } else { Ok(connection) }
    };
    connecting.await.map_err(failure)
}

/// Has the proxy connect to `endpoint`, whose name it resolves itself.
pub(super) async fn tunnel(
    proxy: &ProxyServer,
    endpoint: &Endpoint,
) -> Result<Connection, DialError> {
    let Connection { stream, socket } = connect(proxy).await?;
    let target = endpoint.as_written();
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(authorization) = &proxy.authorization {
        request = request.header(PROXY_AUTHORIZATION, authorization);
    }
    let request = request.body(Empty::<bytes::Bytes>::new()).map_err(failure)?;
    let mut client = http::client();
    let handshake = client.title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, driver) = handshake.await.map_err(failure)?;
    let answer = async {
        match sender.send_request(request).await.map_err(failure)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(refusal(status)),
        }
    };
    let driving = async { driver.without_shutdown().await.map_err(failure) };
    let ((), parts) = tokio::try_join!(answer, driving)?;
    Ok(Connection { stream: parts.io.into_inner(), socket }.starting_with(parts.read_buf))
}

/// Only the status is passed on. The proxy's own page could repeat the credentials.
pub(super) fn refusal(status: StatusCode) -> DialError {
    failure(format_args!("it answered {status}"))
}

fn failure(cause: impl std::fmt::Display) -> DialError {
    let error = DialError::Upstream(cause.to_string());
    // A socket's error cannot say why, so the operator has to hear it here.
    tracing::debug!("{error}");
    error
}
