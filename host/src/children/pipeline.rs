//! A running pipeline, and how it ended.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::libc;

use super::Children;
use super::relay::Relay;
use super::started::Started;
use super::stream::{Reader, Writer};
use crate::base::error::{Result, fail};
use crate::base::status::ExitStatus;
use crate::base::unshared::Unshared;
use crate::policy::Request;
use crate::stdio::{Endpoint, WorkerOutput};
use crate::wait;

const SIGPIPE: u8 = libc::SIGPIPE as u8;
/// How bash reports a command that SIGPIPE ended.
const SHELL_SIGPIPE: u8 = 128 + SIGPIPE;
const MAX_SIGNAL: u8 = 64;

#[derive(Clone)]
pub(crate) struct PipelineStatus {
    pub success: bool,
    pub stages: Vec<ExitStatus>,
}

/// What reads the last stage's stdout.
#[derive(Default)]
pub(crate) enum LastReader {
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

pub(crate) struct Pipeline {
    owner: Children,
    pub stages: Vec<Arc<Started>>,
    pub relays: Vec<Arc<Relay>>,
    pub stdin: Option<Writer>,
    pub stdout: Option<Reader>,
    pub stderr: Option<Reader>,
    pub last_reader: LastReader,
    pub(super) pipes: Vec<Unshared>,
    outcome: Option<PipelineStatus>,
}

impl Pipeline {
    pub(super) fn new(owner: Children) -> Self {
        let (stages, relays, stdin, stdout, stderr, last_reader, outcome) = Default::default();
        Self {
            owner,
            stages,
            relays,
            stdin,
            stdout,
            stderr,
            last_reader,
            pipes: Vec::new(),
            outcome,
        }
    }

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
            wait::unless(wait::until(deadline), relay.delivered()).await.transpose()?;
        }
        Ok(outcome)
    }

    async fn conclude(&mut self) -> Result<PipelineStatus> {
        let mut stages = Vec::with_capacity(self.stages.len());
        for stage in &self.stages {
            stages.push(stage.wait().await?);
        }
        self.owner.check_totals_after_exit();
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
    fn drop(&mut self) {
        // Children that have time to clean up are left to their owner.
        if !self.owner.is_in_fork() && self.owner.grace_end().is_none() {
            self.owner.end_these(&self.stages);
        }
    }
}
