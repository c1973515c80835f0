//! The HTTP proxy for children. It sees the name that a program asks for, and judges each request
//! on a connection by itself. It looks inside TLS only for the origins of `[[http]]` tables.

mod download;
mod forward;
mod headers;
mod refusal;
mod session;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::io::AsyncWriteExt;

use super::relay::{Lease, relay};
use super::socket::{Connection, Socket};
use super::{Authority, Dialer};
use crate::policy::net::WebOrigin;
use crate::wait;
use session::{Sequel, Session};

/// The most that hyper buffers in one direction of one connection.
const BUFFER_BYTES: usize = 256 << 10;
/// Closing with a request still unread would reset the connection, and could lose the answer. The
/// client gets this long to read it and close first.
const LINGER: Duration = Duration::from_secs(2);
/// A client that has stopped sending counts as gone once there has been nothing for it this long.
const PATIENCE_AFTER_HALF_CLOSE: Duration = Duration::from_secs(2);

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The proxy, as one process of a jail meets it.
pub(super) struct Proxy {
    pub dialer: Dialer,
    /// None if the jail's policy has no `[[http]]` table for an `https` origin.
    pub authority: Option<Authority>,
}

impl Proxy {
    /// Serves `client` until its connection ends. It may have connected straight to an `origin`.
    pub async fn serve(&self, client: Connection, origin: Option<WebOrigin>, lease: &Lease) {
        let socket = client.socket.clone();
        socket.reset_unless_shut_down();
        match wait::unless(abandonment(&socket, lease), self.converse(client, origin)).await {
            Some(Ok((client, Some(server)))) => relay(client, server, lease).await,
            Some(Ok((mut client, None))) => {
                let closing = async {
                    client.stream.shutdown().await?;
                    tokio::io::copy(&mut client.socket, &mut tokio::io::sink()).await
                };
                let lingering = tokio::time::timeout(LINGER, closing);
                wait::unless(lease.client_ended.cancelled(), lingering).await;
            }
            // A clean end could pass for the end of a body, so the client gets a reset.
            Some(Err(_)) => socket.deliver().await,
            None => {}
        }
    }

    /// Returns the client once it has no more requests, with the server if a tunnel is to follow.
    async fn converse(
        &self,
        mut client: Connection,
        mut origin: Option<WebOrigin>,
    ) -> io::Result<(Connection, Option<Connection>)> {
        loop {
            if origin.as_ref().is_some_and(|origin| origin.is_secure) {
                client = self
                    .authority
                    .as_ref()
                    .ok_or(io::ErrorKind::Unsupported)?
                    .accept(client)
                    .await?;
            }
            let sequel;
            (client, sequel) = Session::new(&self.dialer, origin).run(client).await?;
            origin = match sequel {
                Some(Sequel::Origin(next)) => Some(next),
                Some(Sequel::Tunnel(server)) => return Ok((client, Some(server))),
                None => return Ok((client, None)),
            };
        }
    }
}

/// Waits until nobody is left to read an answer on `socket`.
async fn abandonment(socket: &Socket, lease: &Lease) {
    socket.peer_finished().await;
    tokio::select! {
        () = socket.failed() => {}
        () = socket.silent_for(PATIENCE_AFTER_HALF_CLOSE) => {}
        () = lease.slot.offer() => {}
        () = lease.client_ended.cancelled() => {}
    }
}
