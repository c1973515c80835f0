//! A program that runs in a sandbox.

use std::fs::File;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, slice};

use nix::libc;

use super::error::Error;
use super::state::State;
use crate::base::error::Doing;
use crate::base::status::ExitStatus as Status;
use crate::base::unshared::Unshared;
use crate::children::{CutShort, Reader, Relay, Started};
use crate::wait;

const CHUNK: usize = 64 << 10;

/// A program that a [`Command`](super::Command) has started.
///
/// Dropping it while the program runs kills that and its descendants. Once the program has exited, they
/// run on for as long as the sandbox lasts.
pub struct Child {
    /// The other end of a piped stdin.
    pub stdin: Option<PipeWriter>,
    /// The other end of a piped stdout.
    pub stdout: Option<PipeReader>,
    /// The other end of a piped stderr.
    pub stderr: Option<PipeReader>,
    /// The other side of its terminal. Reading fails with `EIO` once no process has that open.
    pub terminal: Option<File>,
    handle: Handle,
    relays: Vec<Arc<Relay>>,
    max_output: usize,
    _unshared: Vec<Unshared>,
}

/// The host's ends of a program's streams.
#[derive(Default)]
pub(super) struct Ends {
    pub stdin: Option<PipeWriter>,
    /// Stdout, and then stderr.
    pub outputs: [Option<PipeReader>; 2],
    pub terminal: Option<File>,
    pub unshared: Vec<Unshared>,
}

/// Kills or signals a [`Child`] while another thread waits for it. Dropping this does nothing.
#[derive(Clone)]
pub struct Control {
    started: Arc<Started>,
    sandbox: Arc<State>,
}

/// It has the `Drop`, so that callers can move the streams out of a [`Child`].
struct Handle(Control);

impl Child {
    pub(super) fn new(
        sandbox: Arc<State>,
        started: Arc<Started>,
        ends: Ends,
        relays: Vec<Arc<Relay>>,
        max_output: usize,
    ) -> Self {
        let Ends { stdin, outputs: [stdout, stderr], terminal, unshared } = ends;
        Self {
            stdin,
            stdout,
            stderr,
            terminal,
            handle: Handle(Control { started, sandbox }),
            _unshared: unshared,
            relays,
            max_output,
        }
    }

    /// Its process id on the host. In a private view it knows itself by another.
    pub fn id(&self) -> u32 {
        self.handle.0.started.process.pid()
    }

    /// Kills it and all of its descendants, also after it has exited.
    pub fn kill(&self) {
        self.handle.0.kill();
    }

    /// Sends a signal to its process group. A number that is no signal's does nothing.
    pub fn signal(&self, number: i32) {
        self.handle.0.signal(number);
    }

    /// A way to kill or signal it from elsewhere.
    pub fn control(&self) -> Control {
        self.handle.0.clone()
    }

    /// Its status, if it has exited.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>, Error> {
        self.handle.0.check_process()?;
        self.handle.0.started.process.has_exited().then(|| wait::block_on(self.exit())).transpose()
    }

    /// Closes its stdin, and waits for it to exit.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        wait::block_on(self.wait_async())
    }

    /// Closes its stdin, collects its piped output until that ends, and waits for it to exit.
    pub fn wait_with_output(self) -> Result<Output, Error> {
        wait::block_on(self.wait_with_output_async())
    }

    /// [`wait`](Self::wait), in a task. Dropping the future leaves the program running.
    pub async fn wait_async(&mut self) -> Result<ExitStatus, Error> {
        self.handle.0.check_process()?;
        self.stdin = None;
        let status = self.exit().await?;
        let delivery = async {
            for relay in &self.relays {
                relay.delivered().await?;
            }
            Ok(status)
        };
        tokio::select! {
            biased;
            delivered = delivery => delivered,
            () = wait::until(self.handle.0.started.deadline) => Err(Error::TimedOut(nothing_but(status))),
            () = self.handle.0.sandbox.parent.children().given_up() => Err(Error::Cancelled),
        }
    }

    /// [`wait_with_output`](Self::wait_with_output), in a task.
    pub async fn wait_with_output_async(mut self) -> Result<Output, Error> {
        self.handle.0.check_process()?;
        self.stdin = None;
        let (mut stdout, mut stderr, room) =
            (Vec::new(), Vec::new(), AtomicUsize::new(self.max_output));
        let pipes = (self.stdout.take(), self.stderr.take());
        let collecting = async {
            tokio::try_join!(
                collect(pipes.0, &mut stdout, &room),
                collect(pipes.1, &mut stderr, &room)
            )
        };
        let expiry = wait::until(self.handle.0.started.deadline);
        let collected = wait::unless(expiry, collecting).await;
        let ended = match collected.unwrap_or_else(|| Err(Error::TimedOut(nothing_but(killed())))) {
            Ok(_) => self.wait_async().await,
            Err(error) => {
                self.kill();
                Err(error)
            }
        };
        match ended {
            Ok(status) => Ok(Output { status, stdout, stderr }),
            Err(Error::TimedOut(it)) => Err(Error::TimedOut(Output { stdout, stderr, ..it })),
            Err(Error::TooMuchOutput(it)) => {
                Err(Error::TooMuchOutput(Output { stdout, stderr, ..it }))
            }
            Err(error) => Err(error),
        }
    }

    async fn exit(&self) -> Result<ExitStatus, Error> {
        let Control { started, sandbox } = &self.handle.0;
        let status = ExitStatus::from_raw(match started.wait().await? {
            Status::Code(code) => i32::from(code) << 8,
            Status::Signal(signal) => signal.into(),
        });
        self.relays.iter().for_each(|relay| relay.catch_up());
        if !started.is_released.load(Relaxed) {
            sandbox.parent.children().check_totals_after_exit();
            sandbox.parent.children().release(started);
        }
        sandbox.gap.check().doing("the record is incomplete")?;
        match started.cut_short.get() {
            Some(&CutShort::OverLimit(limit)) => Err(Error::OverLimit(limit)),
            // What was ended after it had exited by itself were only its descendants.
            Some(CutShort::TimedOut) if status == killed() => {
                Err(Error::TimedOut(nothing_but(status)))
            }
            Some(CutShort::Cancelled) if status == killed() => Err(Error::Cancelled),
            _ => Ok(status),
        }
    }
}

async fn collect(
    pipe: Option<PipeReader>,
    bytes: &mut Vec<u8>,
    room: &AtomicUsize,
) -> Result<(), Error> {
    let Some(pipe) = pipe else { return Ok(()) };
    let reader = Reader::pipe(OwnedFd::from(pipe), "a command's output".into())?;
    loop {
        let chunk = reader.read(CHUNK, None).await?;
        let fitting = chunk.len().min(room.load(Relaxed));
        room.fetch_sub(fitting, Relaxed);
        bytes.extend(&chunk[..fitting]);
        if fitting < chunk.len() {
            return Err(Error::TooMuchOutput(nothing_but(killed())));
        } else if chunk.is_empty() {
            return Ok(());
        }
    }
}

fn killed() -> ExitStatus {
    ExitStatus::from_raw(libc::SIGKILL)
}

fn nothing_but(status: ExitStatus) -> Output {
    Output { status, stdout: Vec::new(), stderr: Vec::new() }
}

impl Control {
    /// See [`Child::kill`].
    pub fn kill(&self) {
        if self.check_process().is_ok() {
            self.sandbox.parent.children().end_these(slice::from_ref(&self.started));
        }
    }

    /// See [`Child::signal`].
    pub fn signal(&self, number: i32) {
        if self.check_process().is_ok() {
            self.started.process.signal_group(number);
        }
    }

    fn check_process(&self) -> Result<(), Error> {
        Ok(self.sandbox.parent.children().check_not_in_fork()?)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let Control { started, sandbox } = &self.0;
        let children = sandbox.parent.children();
        if children.is_in_fork() || started.is_released.load(Relaxed) {
            return;
        }
        if started.process.has_exited() {
            children.release(started);
        } else {
            children.end_these(slice::from_ref(started));
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("id", &self.id()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").field("id", &self.started.process.pid()).finish_non_exhaustive()
    }
}
