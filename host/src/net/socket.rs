//! The host's end of a TCP connection. It raises no SIGPIPE, and it never reports a reset as a clean
//! end.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use nix::libc;
use rustix::net::{SendAncillaryBuffer, SendFlags, Shutdown, sendmsg, sockopt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A peer that has vanished is noticed by probes, which start after this much silence.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
/// How long a reset waits for the bytes that were written before it.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(2);
const DELIVERY_CHECK_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A stream of bytes, perhaps under TLS, and the socket that carries it.
pub(crate) struct Connection {
    pub stream: Box<dyn Stream>,
    pub socket: Socket,
}

impl Connection {
    pub(super) fn plain(tcp: TcpStream) -> Self {
        let socket = Socket::new(tcp);
        Self { stream: Box::new(socket.clone()), socket }
    }

    /// Puts back bytes that were read ahead from the stream, so that they are read first.
    pub(super) fn starting_with(self, unread: Bytes) -> Self {
        if unread.is_empty() {
            return self;
        }
        let (reader, writer) = tokio::io::split(self.stream);
        let stream = tokio::io::join(io::Cursor::new(unread).chain(reader), writer);
        Self { stream: Box::new(stream), socket: self.socket }
    }
}

/// Clones share one socket, so that it can be watched and reset while a protocol reads from it.
#[derive(Clone)]
pub(crate) struct Socket(Arc<State>);

struct State {
    tcp: TcpStream,
    /// The kernel reports a reset once. If a write got it, the next read would see a clean end.
    was_reset: AtomicBool,
    ignores_write_errors: AtomicBool,
    bytes_written: AtomicU64,
}

impl Socket {
    fn new(tcp: TcpStream) -> Self {
        // These options only tune the connection, so it is usable without them.
        let _ = tcp.set_nodelay(true);
        let _ = sockopt::set_tcp_keepidle(&tcp, KEEPALIVE_AFTER);
        let _ = sockopt::set_socket_keepalive(&tcp, true);
        let (was_reset, ignores_write_errors, bytes_written) = Default::default();
        Self(Arc::new(State { tcp, was_reset, ignores_write_errors, bytes_written }))
    }

    /// Makes the socket end with a reset if it is dropped before it has been shut down.
    pub(super) fn reset_unless_shut_down(&self) {
        self.set_linger(Some(Duration::ZERO));
    }

    fn set_linger(&self, linger: Option<Duration>) {
        // This cannot fail on an open TCP socket.
        let _ = sockopt::set_socket_linger(&self.0.tcp, linger);
    }

    /// A server may answer and close before a request has been sent whole. With this set, the rest
    /// of the request is dropped, and the answer can still be read.
    pub(super) fn ignore_write_errors(&self, ignores: bool) {
        self.0.ignores_write_errors.store(ignores, Relaxed);
    }

    /// Waits until the peer has stopped sending, even if some of what it sent is still unread.
    pub(super) async fn peer_finished(&self) {
        // No socket is registered for urgent data, so this interest reports only the end of input.
        let _ = self.0.tcp.ready(Interest::PRIORITY).await;
    }

    /// Waits until the connection has failed.
    pub(super) async fn failed(&self) {
        let _ = self.0.tcp.ready(Interest::ERROR).await;
    }

    /// Waits until a whole `period` passes in which the peer has all that was written, and nothing
    /// more is written.
    pub(super) async fn silent_for(&self, period: Duration) {
        loop {
            let before = self.0.bytes_written.load(Relaxed);
            let had_backlog = self.has_undelivered_bytes();
            tokio::time::sleep(period).await;
            if !had_backlog && self.0.bytes_written.load(Relaxed) == before {
                return;
            }
        }
    }

    /// Waits briefly for the peer to receive what was written, which a reset would discard.
    pub(super) async fn deliver(&self) {
        let delivery = async {
            while self.has_undelivered_bytes() {
                tokio::time::sleep(DELIVERY_CHECK_INTERVAL).await;
            }
        };
        let _ = tokio::time::timeout(DELIVERY_PATIENCE, delivery).await;
    }

    #[allow(unsafe_code)]
    fn has_undelivered_bytes(&self) -> bool {
        let mut count: libc::c_int = 0;
        // SAFETY: the request writes one int. If it fails, the count stays at zero.
        unsafe { libc::ioctl(self.0.tcp.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
        // The count outlasts a reset, after which the socket has no peer.
        count > 0 && self.0.tcp.peer_addr().is_ok()
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Polled<()> {
        loop {
            ready!(self.0.tcp.poll_read_ready(cx))?;
            return Poll::Ready(match self.0.tcp.try_read_buf(into) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(0) if self.0.was_reset.load(Relaxed) => Err(ErrorKind::ConnectionReset.into()),
                result => result.map(drop),
            });
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Polled<usize> {
        let State { tcp, was_reset, ignores_write_errors, bytes_written } = &*self.0;
        // tokio would call `writev`, which raises SIGPIPE.
        let send =
            || Ok(sendmsg(tcp, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?);
        loop {
            ready!(tcp.poll_write_ready(cx))?;
            let error = match tcp.try_io(Interest::WRITABLE, send) {
                Ok(count) => {
                    bytes_written.fetch_add(count as u64, Relaxed);
                    return Poll::Ready(Ok(count));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Err(error) => error,
            };
            // EPIPE means that the peer had ended its own stream cleanly, or repeats an older error.
            was_reset.fetch_or(error.kind() != ErrorKind::BrokenPipe, Relaxed);
            return Poll::Ready(match ignores_write_errors.load(Relaxed) {
                true => Ok(parts.iter().map(|part| part.len()).sum()),
                false => Err(error),
            });
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Polled<()> {
        self.set_linger(None);
        // It fails only if the connection is over already, which the next read reports.
        let _ = rustix::net::shutdown(&self.0.tcp, Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
