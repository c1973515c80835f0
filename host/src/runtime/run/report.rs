//! How a run ended.

use std::fmt;
use std::time::Duration;

use crate::process::{ChildrenStats, TotalLimit};

/// How one worker ended. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It returned or exited with this status.
    Exited(u8),
    /// It trapped, or a file that it had mapped changed. The text has the cause and the backtrace.
    Trapped(String),
    /// It could not be instantiated, for this reason.
    NotStarted(String),
    /// The run's timeout ended it.
    TimedOut,
    /// The run was cancelled, or another worker's failure ended it.
    Cancelled,
    /// The children passed this limit together, which ended the run.
    OverLimit(TotalLimit),
}

impl Outcome {
    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        *self == Self::Exited(0)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Trapped(cause) => write!(f, "failed: {cause}"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("was cancelled"),
            Self::OverLimit(limit) => {
                write!(f, "was ended, since the children passed their {limit}")
            }
        }
    }
}

/// How a run ended.
#[derive(Clone, Debug)]
#[must_use = "a run that fails still returns a report"]
#[non_exhaustive]
pub struct Report {
    /// Each worker's outcome, by index.
    pub workers: Vec<Outcome>,
    /// The run's as a whole: a timeout, a cancellation or a total limit, or else the first failure, or else success.
    pub outcome: Outcome,
    /// What each worker used, by index.
    pub stats: Vec<WorkerStats>,
    /// What all children used together.
    pub children: ChildrenStats,
    /// Why output was lost, in a run that also failed in another way. Where nothing else failed,
    /// the run returns [`RunError::Io`](crate::RunError::Io).
    pub lost_output: Option<String>,
}

/// What one worker used, and what it was doing if it was stopped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerStats {
    /// User and system time of its thread.
    pub cpu_time: Duration,
    /// Time asleep: on team objects, streams, children, sockets and timers.
    pub waiting_time: Duration,
    /// The bytes of its memories and tables at their largest, mapped bytes included.
    pub peak_memory: u64,
    /// Bytes that it read from files.
    pub bytes_read: u64,
    /// Bytes that it mapped from files.
    pub bytes_mapped: u64,
    /// Bytes that it wrote to files.
    pub bytes_written: u64,
    /// User and system time of its children.
    pub child_cpu_time: Duration,
    /// What it was doing when a timeout, a cancellation or another's failure stopped it.
    pub stopped_while: Option<Activity>,
    /// Its stack at that moment, under [`RuntimeBuilder::debug`](crate::RuntimeBuilder::debug).
    pub stack: Option<String>,
}

/// What a worker was doing. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// Its code had not begun to run.
    Starting,
    /// It was computing.
    Running,
    /// It was waiting on this, such as `barrier start`.
    Waiting(String),
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting"),
            Self::Running => f.write_str("running"),
            Self::Waiting(what) => write!(f, "waiting on {what}"),
        }
    }
}

impl Report {
    /// Whether every worker exited with 0, and all of their output was delivered in time.
    pub fn success(&self) -> bool {
        self.outcome.success()
    }
}
