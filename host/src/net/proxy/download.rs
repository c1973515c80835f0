//! A response's body on its way to the client.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use hyper::header::TRANSFER_ENCODING;
use hyper::{Response, Version};

use super::Body;

/// Many servers end a body by closing without TLS's `close_notify`. Some clients accept that and
/// others do not, so a client under TLS is shown the same ending, and `lacks_notice` is set for it.
pub(super) fn with_same_ending(
    mut response: Response<Incoming>,
    lacks_notice: &Arc<AtomicBool>,
) -> Response<Body> {
    let has_length = hyper::body::Body::size_hint(response.body()).exact().is_some();
    if has_length || response.headers().contains_key(TRANSFER_ENCODING) {
        return response.map(BodyExt::boxed_unsync);
    }
    // In any later version hyper would send chunks, the last of which vouches for the whole body.
    *response.version_mut() = Version::HTTP_10;
    response.map(|body| UntilClosed { body, lacks_notice: lacks_notice.clone() }.boxed_unsync())
}

struct UntilClosed {
    body: Incoming,
    lacks_notice: Arc<AtomicBool>,
}

impl hyper::body::Body for UntilClosed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let cause = frame.as_ref().and_then(|frame| frame.as_ref().err()?.source()?.downcast_ref());
        if cause.map(io::Error::kind) == Some(io::ErrorKind::UnexpectedEof) {
            self.lacks_notice.store(true, Relaxed);
            return Poll::Ready(None);
        }
        Poll::Ready(frame)
    }
}
