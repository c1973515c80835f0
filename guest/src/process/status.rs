use std::fmt;

use crate::bindings::pipes;

/// How one stage ended. It prints as `code N` or `signal N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// It exited with this code.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "code {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}

/// How a pipeline ended. It prints each stage's name and status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    success: bool,
    stages: Vec<ExitStatus>,
    names: Vec<String>,
}

impl Status {
    pub(super) fn new(outcome: pipes::Outcome, names: Vec<String>) -> Self {
        let stages = outcome.stages.into_iter().map(|status| match status {
            pipes::ExitStatus::Code(code) => ExitStatus::Code(code),
            pipes::ExitStatus::Signal(signal) => ExitStatus::Signal(signal),
        });
        Self { success: outcome.success, stages: stages.collect(), names }
    }

    /// Whether every stage exited with 0, or was ended by SIGPIPE because its reader left early.
    pub fn success(&self) -> bool {
        self.success
    }

    /// Each stage's status, in order.
    pub fn stages(&self) -> &[ExitStatus] {
        &self.stages
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, status)) in self.names.iter().zip(&self.stages).enumerate() {
            let separator = if index == 0 { "" } else { " | " };
            write!(f, "{separator}{} ({status})", name.escape_debug())?;
        }
        Ok(())
    }
}

/// All that a pipeline wrote, and how it ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: Status,
    /// What the last stage wrote, if that was piped.
    pub stdout: Vec<u8>,
    /// What all stages wrote to stderr, if that was piped.
    pub stderr: Vec<u8>,
}
