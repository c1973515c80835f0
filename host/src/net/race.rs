//! Connects to whichever of a name's addresses answers first, as RFC 8305 describes.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::net::TcpStream;

use super::DialError;

/// How long one attempt has before the next starts beside it.
const HEAD_START: Duration = Duration::from_millis(250);

type Attempt = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;

/// Each address is tried only once `permit` has allowed it, and a denial stops further attempts.
pub(super) async fn first_to_answer<F: Future<Output = Result<(), DialError>>>(
    addresses: &[IpAddr],
    port: u16,
    permit: impl Fn(SocketAddr) -> F,
) -> Result<TcpStream, DialError> {
    let mut attempts: Vec<Attempt> = Vec::new();
    let mut failure = DialError::Unreachable(io::ErrorKind::NotFound.into());
    for &address in addresses {
        let address = SocketAddr::new(address, port);
        if let Err(denial) = permit(address).await {
            failure = denial;
            break;
        }
        attempts.push(Box::pin(TcpStream::connect(address)));
        match tokio::time::timeout(HEAD_START, next_to_end(&mut attempts)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = DialError::Unreachable(error),
            Err(_still_connecting) => {}
        }
    }
    while !attempts.is_empty() {
        match next_to_end(&mut attempts).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = DialError::Unreachable(error),
        }
    }
    Err(failure)
}

/// Removes the first attempt that ends, and returns its result.
async fn next_to_end(attempts: &mut Vec<Attempt>) -> io::Result<TcpStream> {
    poll_fn(|cx| {
        for index in 0..attempts.len() {
            if let Poll::Ready(result) = attempts[index].as_mut().poll(cx) {
                drop(attempts.remove(index));
                return Poll::Ready(result);
            }
        }
        Poll::Pending
    })
    .await
}
