//! Copies bytes both ways between a client and a server. Each side sees the other's half-close as a
//! half-close, and its reset as a reset.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::slots::Slot;
use super::socket::Connection;
use crate::wait::{self, CancelToken};

/// For each direction. Pages that a slow connection never fills take no memory.
const BUFFER_BYTES: usize = 128 << 10;

/// What a client's connection holds while the host serves it, and how it learns that it must end.
pub(super) struct Lease {
    pub slot: Slot,
    /// Cancelled once the client can no longer exist.
    pub client_ended: CancelToken,
}

/// Returns when both directions have ended. If the client is gone, that is as soon as all that it
/// sent has been passed on.
pub(super) async fn relay(client: Connection, server: Connection, lease: &Lease) {
    client.socket.reset_unless_shut_down();
    server.socket.reset_unless_shut_down();
    let (from_client, to_client) = tokio::io::split(client.stream);
    let (from_server, to_server) = tokio::io::split(server.stream);
    let (upload_done, download_done) = (CancelToken::new(), CancelToken::new());
    let upload = pass_on(from_client, to_server, &upload_done, &download_done);
    let download = pass_on(from_server, to_client, &download_done, &upload_done);
    let abandonment = async {
        upload_done.cancelled().await;
        tokio::select! {
            () = client.socket.failed() => {}
            () = lease.slot.offer() => {}
            () = lease.client_ended.cancelled() => {}
        }
    };
    let copying = async { tokio::try_join!(upload, download) };
    if let Some(Err(_)) = wait::unless(abandonment, copying).await {
        tokio::join!(client.socket.deliver(), server.socket.deliver());
    }
}

/// Copies one direction and then cancels `done`. It fails only if reading does.
async fn pass_on(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    done: &CancelToken,
    reverse_done: &CancelToken,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() {
            // The receiver may have answered before it closed, and the sender may read that answer
            // only when it has finished sending.
            let mut nowhere = tokio::io::sink();
            wait::unless(reverse_done.cancelled(), tokio::io::copy(&mut from, &mut nowhere)).await;
            done.cancel();
            return Ok(());
        }
        buffer.clear();
    }
    // If the receiver has failed, the reverse direction reports that.
    let _ = to.shutdown().await;
    done.cancel();
    Ok(())
}
