use std::time::Duration;

use super::{Output, Status, capture};
use crate::bindings::pipes;
use crate::stream::Deadline;
use crate::{Error, ErrorKind, Pollable, Reader, Result, Writer};

const SIGKILL: u8 = 9;
/// How much of a failed pipeline's last line on stderr goes into the error.
const MAX_QUOTED_CHARS: usize = 400;

/// A running pipeline. Dropping it kills every stage and all their descendants.
#[derive(Debug)]
#[must_use = "dropping a child kills it"]
pub struct Child {
    // First, so that on a drop it is killed before a closed pipe can pass for the end of its input.
    pipeline: pipes::Child,
    /// The pipe to the first stage, if stdin was [piped](super::Stdio::piped).
    pub stdin: Option<Writer>,
    /// The pipe from the last stage, likewise.
    pub stdout: Option<Reader>,
    /// The pipe from every stage's stderr, likewise.
    pub stderr: Option<Reader>,
    terms: Terms,
}

/// What its [`Command`](super::Command) settled.
#[derive(Debug)]
pub(super) struct Terms {
    pub names: Vec<String>,
    pub deadline: Deadline,
    pub checked: bool,
    pub max_output: usize,
}

impl Child {
    pub(super) fn new(pipeline: pipes::Child, terms: Terms) -> Self {
        Self {
            stdin: pipeline.take_stdin().map(|pipe| Writer::pipe(pipe, terms.deadline)),
            stdout: pipeline.take_stdout().map(|pipe| Reader::new(pipe, terms.deadline)),
            stderr: pipeline.take_stderr().map(|pipe| Reader::new(pipe, terms.deadline)),
            pipeline,
            terms,
        }
    }

    /// Closes its stdin, and waits until every stage has ended.
    pub fn wait(&mut self) -> Result<Status> {
        self.stdin = None;
        self.judge(self.outcome(None)?, b"")
    }

    /// Waits at most `timeout`, and returns none if it is still running.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<Status>> {
        match self.outcome(Some(timeout)) {
            Ok(outcome) => self.judge(outcome, b"").map(Some),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.terms.deadline.check().map(|()| None)
            }
            Err(error) => Err(error),
        }
    }

    /// Its status if it has ended. It never waits.
    pub fn try_wait(&mut self) -> Result<Option<Status>> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Closes its stdin, reads its pipes to their ends, and waits.
    pub fn wait_with_output(self) -> Result<Output> {
        self.communicate(b"")
    }

    /// Sends SIGKILL to every stage.
    pub fn kill(&mut self) -> Result<()> {
        self.signal(SIGKILL)
    }

    /// Sends a signal, by its Linux number, to each stage's process group.
    pub fn signal(&mut self, number: u8) -> Result<()> {
        Ok(self.pipeline.signal(number)?)
    }

    /// Ready when every stage has ended.
    pub fn subscribe(&self) -> Pollable {
        self.pipeline.subscribe()
    }

    pub(super) fn communicate(mut self, input: &[u8]) -> Result<Output> {
        let Terms { deadline, max_output, .. } = self.terms;
        let readers = [&mut self.stdout, &mut self.stderr];
        let [stdout, stderr] = capture::run(&mut self.stdin, input, readers, deadline, max_output)?;
        Ok(Output { status: self.judge(self.outcome(None)?, &stderr)?, stdout, stderr })
    }

    fn outcome(&self, timeout: Option<Duration>) -> Result<pipes::Outcome> {
        self.pipeline.wait(self.terms.deadline.limit(timeout)).map_err(|error| {
            let Err(late) = self.terms.deadline.check() else { return error.into() };
            let _ = self.pipeline.signal(SIGKILL);
            late
        })
    }

    fn judge(&self, outcome: pipes::Outcome, stderr: &[u8]) -> Result<Status> {
        let status = Status::new(outcome, self.terms.names.clone());
        if status.success() || !self.terms.checked {
            return Ok(status);
        }
        let mut message = status.to_string();
        if let Some(line) = String::from_utf8_lossy(stderr.trim_ascii_end()).lines().next_back() {
            message += ": ";
            message.extend(line.chars().take(MAX_QUOTED_CHARS).flat_map(char::escape_debug));
        }
        Err(Error::failed(message, status))
    }
}
