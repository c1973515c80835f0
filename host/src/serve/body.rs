//! The body of a response, which tells its exchange whether the client took all of it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame, SizeHint};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use tokio::sync::oneshot;
use wasmtime_wasi_http::WasiBody;

use crate::base::text;
use crate::gate::ServedRequest;

/// The body of a [`Handler`](super::Handler)'s response. The guest writes it only as fast as it is read.
///
/// It fails if the guest does before it has finished. Dropping it early ends the guest.
pub struct Body {
    /// None once it has ended or failed.
    source: Option<WasiBody>,
    has_failed: bool,
    /// How many more bytes the client expects, if it knows. A server drops a body once that is zero.
    expected: Option<u64>,
    /// The request, and the way to its exchange. None for the host's own answers.
    receipt: Option<(ServedRequest, oneshot::Sender<Remainder>)>,
}

/// What is left of a body when its client has all that it expects.
pub(super) struct Remainder(pub Option<WasiBody>);

impl Body {
    pub(super) fn stream(
        response: Response<WasiBody>,
        is_head: bool,
        served: ServedRequest,
        receipt: oneshot::Sender<Remainder>,
    ) -> Response<Self> {
        let has_no_body = is_head
            || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let stated = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let expected = if has_no_body { Some(0) } else { stated() };
        let receipt = Some((served, receipt));
        response.map(|source| Self { source: Some(source), has_failed: false, expected, receipt })
    }

    fn confirm_delivery(&mut self) {
        if let Some((_, receipt)) = self.receipt.take() {
            // It fails only if the guest has finished.
            let _ = receipt.send(Remainder(self.source.take()));
        }
    }
}

/// The host's own answer. It gives no cause, which could tell a client about the machine.
pub(super) fn refusal(status: StatusCode) -> Response<Body> {
    let text = Full::from(format!("{status}\n")).map_err(|never| match never {}).boxed_unsync();
    let body = Body { source: Some(text), has_failed: false, expected: None, receipt: None };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let body = self.get_mut();
        if body.has_failed {
            return Poll::Ready(Some(Err(io::Error::other("the handler's response broke off"))));
        }
        let Some(source) = &mut body.source else { return Poll::Ready(None) };
        match ready!(Pin::new(source).poll_frame(cx)) {
            Some(Ok(frame)) => {
                body.expected = match frame.data_ref() {
                    Some(data) => body.expected.map(|it| it.saturating_sub(data.len() as u64)),
                    // Nothing follows the trailers.
                    None => Some(0),
                };
                Poll::Ready(Some(Ok(frame)))
            }
            Some(Err(error)) => {
                if let Some((served, _)) = &body.receipt {
                    let cause = text::word(&error.to_string());
                    tracing::warn!("{served} broke off its response: {cause}");
                }
                body.source = None;
                body.has_failed = true;
                // At an error hyper discards what it has buffered, so it first gets a turn to send that.
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            None => {
                body.source = None;
                body.confirm_delivery();
                Poll::Ready(None)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        !self.has_failed && self.source.as_ref().is_none_or(WasiBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.source.as_ref().map(WasiBody::size_hint).unwrap_or_default()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if self.expected == Some(0) || self.is_end_stream() {
            self.confirm_delivery();
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
