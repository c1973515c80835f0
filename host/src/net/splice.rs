//! Moves a bulk transfer from one socket to another within the kernel, which spares two copies.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::sync::Semaphore;

use super::socket::Socket;

const PIPE_BYTES: usize = 1 << 20;
/// Each pipe takes two descriptors, and counts against the user's limit on memory in pipes.
static PIPES: Semaphore = Semaphore::const_new(8);

/// Returns once it can go no further, or if no pipe is to be had. The caller then goes on by reading
/// and writing, and meets the end or the error itself. This must run on the network thread.
pub(super) async fn while_possible(from: &Socket, to: &Socket) {
    let Ok(_permit) = PIPES.try_acquire() else { return };
    let Ok((outlet, inlet)) = open_pipe() else { return };
    let flags = SpliceFlags::NONBLOCK;
    let fill = || match splice(from.tcp(), None, &inlet, None, PIPE_BYTES, flags) {
        // `splice` stops for good at urgent data, which only a read can pass.
        Err(Errno::AGAIN) => Ok(recv(from.tcp(), &mut [0u8], RecvFlags::PEEK).map(|_| 0)?),
        moved => Ok(moved?),
    };
    loop {
        let mut held = match from.tcp().async_io(Interest::READABLE, fill).await {
            Ok(0) => return,
            Ok(count) => count,
            Err(error) => return from.remember(&error),
        };
        while held > 0 {
            let drain = || Ok(splice(&outlet, None, to.tcp(), None, held, flags)?);
            match to.tcp().async_io(Interest::WRITABLE, drain).await {
                Ok(count) => held -= count,
                Err(error) => return to.remember(&error),
            }
        }
    }
}

fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    // `splice` has no flag against SIGPIPE. The thread is Lockgate's own, so the mask can stay.
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // A smaller pipe is only slower.
    let _ = fcntl_setpipe_size(&inlet, PIPE_BYTES);
    Ok((outlet, inlet))
}
