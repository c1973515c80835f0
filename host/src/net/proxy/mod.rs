//! The HTTP proxy for children. It sees the name that a program asks for, and judges each request
//! on a connection by itself.

mod forward;
mod headers;
mod refusal;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::Dialer;
use super::http::{MAX_HEADER_BYTES, MAX_HEADERS, origin_of};
use super::relay::{Lease, relay};
use super::socket::{Connection, Socket};
use crate::base::lock::lock;
use crate::policy::net::Endpoint;
use crate::wait;
use forward::ServerConnection;
use refusal::Refusal;

/// The most that hyper buffers in one direction of one connection.
const BUFFER_BYTES: usize = 256 << 10;
/// Closing with a request still unread would reset the connection, and could lose the answer. The
/// client gets this long to read it and close first.
const LINGER: Duration = Duration::from_secs(2);
/// A client that has stopped sending counts as gone once there has been nothing for it this long.
const PATIENCE_AFTER_HALF_CLOSE: Duration = Duration::from_secs(2);
/// Once a server has closed its connection, the client's stays open this long for another request.
const IDLE_AFTER_SERVER: Duration = Duration::from_secs(2);

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The state of one connection from a client.
struct Session {
    dialer: Dialer,
    /// The connection that the last request took, which the next may take too.
    server: Mutex<Option<ServerConnection>>,
    /// Set once a `CONNECT` or an upgrade has succeeded, and so ended HTTP on this connection.
    tunnel: Mutex<Option<Connection>>,
    /// True from when the server closes its connection until the next request.
    has_server_closed: watch::Sender<bool>,
}

/// Serves `client` until its connection ends.
pub(super) async fn serve(client: Connection, dialer: Dialer, lease: &Lease) {
    let socket = client.socket.clone();
    socket.reset_unless_shut_down();
    let (server, tunnel, has_server_closed) = Default::default();
    let session = Session { dialer, server, tunnel, has_server_closed };
    let Some(ending) = wait::unless(abandonment(&socket, lease), session.converse(client)).await
    else {
        return;
    };
    let tunnel = lock(&session.tunnel).take();
    drop(session);
    match (ending, tunnel) {
        (Ok(client), Some(server)) => relay(client, server, lease).await,
        (Ok(mut client), None) => {
            let closing = async {
                client.stream.shutdown().await?;
                tokio::io::copy(&mut socket.clone(), &mut tokio::io::sink()).await
            };
            let lingering = tokio::time::timeout(LINGER, closing);
            wait::unless(lease.client_ended.cancelled(), lingering).await;
        }
        // A clean end could pass for the end of a body, so the client gets a reset.
        (Err(_), _) => socket.deliver().await,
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

impl Session {
    /// Answers requests until there will be no more, and gives the connection back. It fails if an
    /// answer is left incomplete.
    async fn converse(&self, client: Connection) -> hyper::Result<Connection> {
        let service = service_fn(|request| Box::pin(self.answer(request)));
        let mut http = Builder::new()
            .half_close(true)
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_buf_size(BUFFER_BYTES)
            .max_header_size(MAX_HEADER_BYTES)
            .max_headers(MAX_HEADERS)
            .serve_connection(TokioIo::new(client.stream), service);
        let serving = poll_fn(|cx| http.poll_without_shutdown(cx));
        let ending = match wait::unless(self.outlived_server(), serving).await {
            Some(ending) => ending,
            None => {
                Pin::new(&mut http).graceful_shutdown();
                poll_fn(|cx| http.poll_without_shutdown(cx)).await
            }
        };
        match ending {
            // hyper has answered a malformed request with a status of its own.
            Err(error) if !error.is_parse() => return Err(error),
            _ => {}
        }
        let parts = http.into_parts();
        let client = Connection { stream: parts.io.into_inner(), socket: client.socket };
        Ok(client.starting_with(parts.read_buf))
    }

    /// Waits until the server has closed, and no request has followed. An idle client holds a slot.
    async fn outlived_server(&self) {
        let mut has_closed = self.has_server_closed.subscribe();
        while has_closed.wait_for(|has_closed| *has_closed).await.is_ok()
            && tokio::time::timeout(IDLE_AFTER_SERVER, has_closed.changed()).await.is_ok()
        {}
    }

    async fn answer(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        self.has_server_closed.send_replace(false);
        let answer = match *request.method() {
            Method::CONNECT => self.open_tunnel(request).await,
            _ => self.pass_on(request).await,
        };
        answer.or_else(Refusal::into_response)
    }

    async fn open_tunnel(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let endpoint = Endpoint::parse(&request.uri().to_string(), None);
        let server = self.dialer.connect(&endpoint.map_err(Refusal::bad_request)?).await;
        *lock(&self.tunnel) = Some(server.map_err(|error| Refusal::from(error).closing())?);
        Ok(Response::default())
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let origin = origin_of(request.uri()).map_err(Refusal::bad_request)?;
        headers::check_host(&request).map_err(Refusal::bad_request)?;
        let is_last_hop = headers::count_hop(&mut request);
        let version = request.version();
        let wants_upgrade = headers::strip_request(&mut request);
        headers::add_via(request.headers_mut(), version);
        let route = self.dialer.route(origin, &mut request).await?;
        if is_last_hop {
            return Err(Refusal::last_hop(request.method()));
        }

        let mut response = self.exchange(route, request, wants_upgrade).await?;
        let version = response.version();
        let has_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        headers::strip_response(&mut response, has_upgraded);
        headers::add_via(response.headers_mut(), version);
        Ok(response.map(BodyExt::boxed_unsync))
    }
}
