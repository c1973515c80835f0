//! Carries a child's inherited output into the guest's own stream.
//!
//! The child gets a pipe, never the host's descriptor: it could truncate the file or read the terminal
//! behind that, and its lines would mix with other workers'.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::poll::PollFlags;

use crate::lock::lock;
use crate::stdio::{Endpoint, WorkerOutput};
use crate::{CancelToken, sys, wait};

const CHUNK: usize = 64 << 10;

pub(super) struct Relay {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    /// None once either side has closed. Held while forwarding, which keeps the bytes in order.
    pipe: Mutex<Option<Arc<Endpoint>>>,
    output: WorkerOutput,
    stop: CancelToken,
}

impl Relay {
    pub fn start(read_end: OwnedFd, output: WorkerOutput) -> io::Result<Self> {
        let pipe = Mutex::new(Some(Endpoint::pipe(read_end)?.into()));
        let shared = Arc::new(Shared { pipe, output, stop: CancelToken::new() });
        let own = shared.clone();
        let thread = thread::Builder::new().name("lockgate-relay".into()).spawn(move || {
            wait::block_on(own.stop.guard(own.pump()));
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Forwards what is in the pipe now. A descendant may keep it open, so there is no end to wait for.
    pub fn catch_up(&self) {
        self.shared.forward(|pipe| sys::bytes_waiting(pipe.as_fd()).unwrap_or(0));
    }

    pub fn output(&self) -> &WorkerOutput {
        &self.shared.output
    }
}

impl Shared {
    async fn pump(&self) {
        while let Some(pipe) = self.open_pipe() {
            wait::ready(pipe.as_fd(), PollFlags::POLLIN).await;
            self.forward(|_| CHUNK);
            if self.output.delivered().await.is_err() {
                *lock(&self.pipe) = None;
            }
        }
    }

    fn open_pipe(&self) -> Option<Arc<Endpoint>> {
        lock(&self.pipe).clone().filter(|_| !self.stop.is_cancelled())
    }

    fn forward(&self, how_much: impl FnOnce(&Endpoint) -> usize) {
        let mut slot = lock(&self.pipe);
        let Some(pipe) = &*slot else { return };
        let still_open = match pipe.try_read(how_much(pipe).max(1)) {
            Ok(None) => true,
            Ok(Some(bytes)) => !bytes.is_empty() && self.output.write(&bytes).is_ok(),
            Err(_) => false,
        };
        if !still_open {
            *slot = None;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        self.catch_up();
    }
}
