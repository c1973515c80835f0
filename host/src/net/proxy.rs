//! An HTTP proxy for one connection from a child. It sees the name that the child wants, so the child
//! needs no DNS. It never looks inside TLS.

use std::io;
use std::time::Duration;

use tokio::io::{self as aio, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::proxy_head::{self, MAX_HEAD_BYTES, Parsed};
use super::{Dialer, Failure};
use crate::policy::net::Destination;

const BUFFER_BYTES: usize = 64 << 10;
/// Closing with a request still unread would reset the connection, and could lose the answer. The
/// client gets this long to read it and close first.
const LINGER: Duration = Duration::from_secs(2);

/// An answer of the proxy's own.
struct Refusal {
    status: &'static str,
    text: String,
}

impl Refusal {
    fn bad_request(cause: impl ToString) -> Self {
        Self { status: "400 Bad Request", text: cause.to_string() }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let is_denial = matches!(failure, Failure::Denied(_));
        let status = if is_denial { "403 Forbidden" } else { "502 Bad Gateway" };
        Self { status, text: failure.to_string() }
    }
}

pub(super) async fn serve(mut client: TcpStream, dialer: &Dialer) {
    if let Err(Refusal { status, text }) = relay(&mut client, dialer).await {
        let body = format!("lockgate: {text}\n");
        let answer = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        let _ = client.write_all(answer.as_bytes()).await;
    }
    let _ = client.shutdown().await;
    let _ = tokio::time::timeout(LINGER, aio::copy(&mut client, &mut aio::sink())).await;
}

async fn relay(client: &mut TcpStream, dialer: &Dialer) -> Result<(), Refusal> {
    let mut unsent = Vec::new();
    let head =
        read_head(client, &mut unsent, proxy_head::request).await.map_err(Refusal::bad_request)?;
    let Destination { host, port } =
        Destination::parse(&head.authority).map_err(Refusal::bad_request)?;
    let default_port = if head.forwarded.is_some() { 80 } else { 443 };
    let mut server = dialer.connect(&host, port.unwrap_or(default_port)).await?;
    // From here on, a failure can only be passed on by closing.
    let _ = match head.forwarded {
        Some(head) => forward(client, &mut server, &[head, unsent].concat()).await,
        None => tunnel(client, &mut server, &unsent).await,
    };
    Ok(())
}

async fn tunnel(client: &mut TcpStream, server: &mut TcpStream, unsent: &[u8]) -> io::Result<()> {
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    server.write_all(unsent).await?;
    aio::copy_bidirectional_with_sizes(client, server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}

/// Passes on one request and its response, which may begin before the request has ended.
async fn forward(client: &mut TcpStream, server: &mut TcpStream, unsent: &[u8]) -> io::Result<()> {
    let (from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let upload = async {
        let _ = pass_on(unsent.chain(from_client), &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let download = async {
        let mut unsent = Vec::new();
        loop {
            let head = read_head(&mut from_server, &mut unsent, proxy_head::response).await?;
            to_client.write_all(&head.forwarded).await?;
            if head.is_final {
                return pass_on(unsent.chain(from_server), &mut to_client).await;
            }
        }
    };
    tokio::select! {
        result = download => result,
        result = upload => result,
    }
}

async fn pass_on(
    from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    aio::copy_buf(&mut aio::BufReader::with_capacity(BUFFER_BYTES, from), to).await.map(drop)
}

/// Reads until `buffer` starts with a whole head, and leaves there what follows it.
async fn read_head<T>(
    from: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    parse: fn(&[u8]) -> Parsed<T>,
) -> io::Result<T> {
    loop {
        if let Some((head, length)) = parse(buffer).map_err(io::Error::other)? {
            buffer.drain(..length);
            return Ok(head);
        }
        let room = MAX_HEAD_BYTES - buffer.len();
        if room == 0 {
            return Err(io::Error::other("a message's headers may take at most 64 KiB"));
        }
        buffer.reserve(room.min(4096));
        if (&mut *from).take(room as u64).read_buf(buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
