//! Sends one request, over a connection that the gate allowed.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep, timeout};
use wasmtime_wasi_http::io::TokioIo;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody};

use super::{Driver, MAX_HEADER_BYTES, tls};
use crate::base::quota::Charge;
use crate::net::{Dialer, Failure};
use crate::policy::net::Destination;

const MAX_HEADERS: usize = 128;
/// For each of the three waits, unless the guest chooses another time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) async fn send(
    dialer: Dialer,
    mut request: Request<WasiBody>,
    options: RequestOptions,
    charge: Charge,
) -> Result<(Response<WasiBody>, Driver), Error> {
    let uri = request.uri().clone();
    let connecting = connect(&dialer, &uri);
    let stream = timeout(options.connect_timeout.unwrap_or(DEFAULT_TIMEOUT), connecting)
        .await
        .or(Err(Error::ConnectionTimeout))??;
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(MAX_HEADER_BYTES)
        .max_headers(MAX_HEADERS)
        .handshake(TokioIo::new(stream))
        .await?;

    // Only a proxy is sent the whole URL.
    let path = uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    *request.uri_mut() = path.into();
    let patience = options.first_byte_timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut answer = pin!(timeout(patience, sender.send_request(request)));
    let mut connection = Some(Box::pin(connection));
    let answer = std::future::poll_fn(|cx| {
        // A connection that fails reports that through the answer, once it has been dropped.
        connection.take_if(|connection| connection.as_mut().poll(cx).is_ready());
        answer.as_mut().poll(cx)
    });
    let response = answer.await.or(Err(Error::ConnectionReadTimeout))??;

    let charge = Arc::new(charge);
    let patience = options.between_bytes_timeout.unwrap_or(DEFAULT_TIMEOUT);
    let timer = Box::pin(sleep(patience));
    let response = response.map(|incoming| {
        TimedBody { incoming, patience, timer, is_waiting: false, _charge: charge.clone() }
            .boxed_unsync()
    });
    let driver = async move {
        let _charge = charge;
        if let Some(connection) = connection {
            // Its errors reach the guest through the body.
            let _ = connection.await;
        }
        Ok(())
    };
    Ok((response, Box::new(driver)))
}

async fn connect(dialer: &Dialer, uri: &hyper::Uri) -> Result<Box<dyn Stream>, Error> {
    let authority = uri.authority().ok_or(Error::HttpRequestUriInvalid)?;
    let Destination { host, port } =
        Destination::parse(authority.as_str()).or(Err(Error::HttpRequestUriInvalid))?;
    let is_secure = uri.scheme() == Some(&Scheme::HTTPS);
    let port = port.unwrap_or(if is_secure { 443 } else { 80 });
    let stream = dialer.connect(&host, port).await.map_err(|failure| match failure {
        Failure::Denied(_) => Error::HttpRequestDenied,
        Failure::Unresolved(_) => Error::DnsError { rcode: None, info_code: None },
        Failure::Unreachable(error) => match error.kind() {
            io::ErrorKind::ConnectionRefused => Error::ConnectionRefused,
            io::ErrorKind::TimedOut => Error::ConnectionTimeout,
            _ => Error::DestinationUnavailable,
        },
    })?;
    Ok(if is_secure { Box::new(tls::handshake(&host, stream).await?) } else { Box::new(stream) })
}

/// A response's body, which fails if the guest waits longer than `patience` for its next part.
struct TimedBody {
    incoming: Incoming,
    patience: Duration,
    timer: Pin<Box<Sleep>>,
    is_waiting: bool,
    _charge: Arc<Charge>,
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let body = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(&mut body.incoming).poll_frame(cx) {
            body.is_waiting = false;
            return Poll::Ready(frame.map(|frame| frame.map_err(Error::from)));
        }
        if !std::mem::replace(&mut body.is_waiting, true) {
            body.timer.as_mut().reset(Instant::now() + body.patience);
        }
        ready!(body.timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(Error::ConnectionReadTimeout)))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }
}
