//! A running pipeline, and how it ended.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::libc;

use super::relay::Relay;
use super::stream::{Reader, Writer};
use crate::base::error::{Error, Result, fail};
use crate::base::quota::Charge;
use crate::base::status::ExitStatus;
use crate::base::usage::Usage;
use crate::gate::{AuditEventKind, Auditor};
use crate::policy::Request;
use crate::process::Process;
use crate::stdio::{Endpoint, WorkerOutput};
use crate::wait;

const SIGPIPE: u8 = libc::SIGPIPE as u8;
/// How bash reports a command that SIGPIPE ended.
const SHELL_SIGPIPE: u8 = 128 + SIGPIPE;
const MAX_SIGNAL: u8 = 64;

#[derive(Clone)]
pub(super) struct PipelineStatus {
    pub success: bool,
    pub stages: Vec<ExitStatus>,
}

pub(super) struct Stage {
    pub process: Process,
    request: Request,
    auditor: Arc<Auditor>,
    usage: Arc<Usage>,
    end_recorded: bool,
}

impl Stage {
    pub fn new(
        process: Process,
        request: Request,
        auditor: Arc<Auditor>,
        usage: Arc<Usage>,
    ) -> Self {
        tracing::debug!("opened child {}: {request}", process.pid());
        Self { process, request, auditor, usage, end_recorded: false }
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        let status = wait::on(|| format!("child {}", self.request), self.process.wait()).await;
        self.record_end(status);
        match status {
            Some(status) => Ok(status),
            None => fail!(
                Io,
                "{}: its exit status was lost, since the host ignores SIGCHLD or reaped it",
                self.request
            ),
        }
    }

    fn record_end(&mut self, status: Option<ExitStatus>) {
        if std::mem::replace(&mut self.end_recorded, true) {
            return;
        }
        let pid = self.process.pid();
        tracing::debug!(
            "closed child {pid}: {}",
            status.map_or("status lost".into(), |status| status.to_string())
        );
        // There is nothing left to deny.
        let _ = self.auditor.record(|| AuditEventKind::ChildEnd {
            request: self.request.clone(),
            pid,
            status,
        });
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let ended = self.process.end();
        self.usage.child_cpu_micros.add(ended.cpu_time.as_micros() as usize);
        self.record_end(ended.status);
    }
}

/// What reads the last stage's stdout.
#[derive(Default)]
pub(super) enum LastReader {
    /// A file or nothing, which cannot leave.
    #[default]
    Permanent,
    Guest {
        pipe: Weak<Endpoint>,
        reached_end: Arc<AtomicBool>,
    },
    GuestOutput(WorkerOutput),
    /// Something that the host cannot see.
    Elsewhere,
}

impl LastReader {
    fn left_early(&self) -> bool {
        match self {
            Self::Permanent => false,
            Self::Guest { pipe, reached_end } => {
                pipe.strong_count() == 0 && !reached_end.load(Relaxed)
            }
            Self::GuestOutput(output) => output.backlog().is_err(),
            Self::Elsewhere => true,
        }
    }
}

#[derive(Default)]
pub(super) struct Pipeline {
    pub stages: Vec<Stage>,
    pub relays: Vec<Arc<Relay>>,
    pub stdin: Option<Writer>,
    pub stdout: Option<Reader>,
    pub stderr: Option<Reader>,
    pub last_reader: LastReader,
    pub charge: Option<Charge>,
    pub outcome: Option<PipelineStatus>,
}

impl Pipeline {
    pub async fn wait(&mut self, timeout: Option<Duration>) -> Result<PipelineStatus> {
        if timeout.is_none() {
            self.stdin = None;
        }
        let deadline = wait::deadline(timeout);
        let outcome = match &self.outcome {
            Some(outcome) => outcome.clone(),
            None => wait::within(timeout, self.conclude()).await?,
        };
        for relay in &self.relays {
            if let Some(Err(error)) =
                wait::unless(wait::until(deadline), relay.output().delivered()).await
                && error.kind() != io::ErrorKind::BrokenPipe
            {
                return Err(Error::os("cannot pass on a child's output", error));
            }
        }
        Ok(outcome)
    }

    async fn conclude(&mut self) -> Result<PipelineStatus> {
        let mut stages = Vec::with_capacity(self.stages.len());
        for stage in &mut self.stages {
            stages.push(stage.wait().await?);
        }
        self.relays.iter().for_each(|relay| relay.catch_up());
        let success = stages.iter().enumerate().all(|(index, status)| {
            let is_shell = matches!(self.stages[index].request, Request::Shell { .. });
            let hit_sigpipe = *status == ExitStatus::Signal(SIGPIPE)
                || is_shell && *status == ExitStatus::Code(SHELL_SIGPIPE);
            *status == ExitStatus::Code(0)
                || hit_sigpipe && (index + 1 < stages.len() || self.last_reader.left_early())
        });
        Ok(self.outcome.insert(PipelineStatus { success, stages }).clone())
    }

    pub fn signal(&self, number: u8) -> Result<()> {
        if !(1..=MAX_SIGNAL).contains(&number) {
            fail!(InvalidArgument, "there is no signal {number}");
        }
        self.stages.iter().for_each(|stage| stage.process.signal_group(number.into()));
        Ok(())
    }
}

impl Drop for Pipeline {
    /// All are signalled before any is waited for, and the last first: killing an earlier stage would
    /// pass for the end of its output.
    fn drop(&mut self) {
        self.stages.iter().rev().for_each(|stage| stage.process.signal_group(libc::SIGKILL));
        self.stages.clear();
        self.relays.iter().for_each(|relay| relay.catch_up());
    }
}
