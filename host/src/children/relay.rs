//! Carries what a guest's children write to an inherited stream into the guest's own.
//!
//! They share one pipe, and never get the host's descriptor: a child could truncate the file or read
//! the terminal behind that, and its lines would mix with other workers'.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::poll::PollFlags;

use crate::base::error::{Doing, Result};
use crate::base::fd;
use crate::base::lock::lock;
use crate::base::unshared::{self, Unshared};
use crate::stdio::{Endpoint, WorkerOutput};
use crate::wait::{self, CancelToken};

pub(crate) struct Relay {
    write_end: io::PipeWriter,
    forwarder: Arc<Forwarder>,
    thread: Option<JoinHandle<()>>,
    _unshared: Unshared,
}

struct Forwarder {
    /// None once the output has failed, so that writers get SIGPIPE. It is held while forwarding,
    /// which keeps the bytes in order.
    pipe: Mutex<Option<Arc<Endpoint>>>,
    output: WorkerOutput,
    stop: CancelToken,
}

impl Relay {
    pub fn start(output: WorkerOutput) -> io::Result<Self> {
        let (read_end, write_end, _unshared) = unshared::pipe()?;
        let pipe = Mutex::new(Some(Endpoint::pipe(read_end.into())?.into()));
        let forwarder = Arc::new(Forwarder { pipe, output, stop: CancelToken::new() });
        let own = forwarder.clone();
        let thread = thread::Builder::new().name("lockgate-relay".into()).spawn(move || {
            wait::block_on(own.stop.guard(own.pump()));
        })?;
        Ok(Self { write_end, forwarder, thread: Some(thread), _unshared })
    }

    /// Opened anew, so that one child's `O_NONBLOCK` is not another's.
    pub fn open_for_child(&self) -> io::Result<OwnedFd> {
        Ok(File::options().write(true).open(fd::proc_path(&self.write_end))?.into())
    }

    /// Forwards what is in the pipe now. It stays open, so there is no end to wait for.
    pub fn catch_up(&self) {
        self.forwarder.forward();
    }

    /// Whether it has stopped at a failure that its output has since got over, as a capture can.
    pub fn is_obsolete(&self) -> bool {
        lock(&self.forwarder.pipe).is_none() && self.output().backlog().is_ok()
    }

    /// Waits until the output has taken all that was forwarded. A reader that has left is no error.
    pub async fn delivered(&self) -> Result<()> {
        match self.output().delivered().await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            delivery => delivery.doing("cannot pass on a child's output"),
        }
    }

    pub fn output(&self) -> &WorkerOutput {
        &self.forwarder.output
    }
}

impl Forwarder {
    async fn pump(&self) {
        while let Some(pipe) = self.open_pipe() {
            wait::ready(pipe.as_fd(), PollFlags::POLLIN).await;
            self.forward();
            if self.output.delivered().await.is_err() {
                *lock(&self.pipe) = None;
            }
        }
    }

    fn open_pipe(&self) -> Option<Arc<Endpoint>> {
        lock(&self.pipe).clone().filter(|_| !self.stop.is_cancelled())
    }

    fn forward(&self) {
        let mut slot = lock(&self.pipe);
        let Some(pipe) = &*slot else { return };
        let Ok(waiting @ 1..) = rustix::io::ioctl_fionread(pipe) else { return };
        let bytes = pipe.try_read(waiting as usize);
        if bytes.and_then(|bytes| self.output.write(&bytes.unwrap_or_default())).is_err() {
            *slot = None;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.forwarder.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        self.catch_up();
    }
}
