//! Runs a program on a team of workers.

use std::io::ErrorKind;
use std::pin::pin;

use lockgate::blocking::block_on;
use lockgate::{CancelToken, Node, Outcome, Report, Run, RunError};
use pyo3::prelude::*;

use crate::errors::{LimitExceeded, failure, from_attributes};
use crate::hooks::{HookSettings, Hooks, with_hooks};
use crate::loading::{Code, Source, UNNAMED, refusal};
use crate::policy::Policy;
use crate::report_json::{self, Summary};
use crate::streams::{Stream, guest_outputs};
use crate::waiting::{Cancel, Interruption, Waiting};

/// The attributes of a Python `Job`.
#[derive(FromPyObject)]
pub struct Job {
    source: Source,
    args: Vec<String>,
    workers: u32,
    keep_going: bool,
    streams: (Stream, Stream, Stream),
    max_output: usize,
    timeout: Option<f64>,
}

/// The report as JSON, stdout, stderr, and the seconds after which it timed out, if it did.
type Ended = (String, Vec<u8>, Vec<u8>, Option<f64>);

#[pyfunction]
pub fn run(
    py: Python<'_>,
    #[pyo3(from_py_with = from_attributes)] job: Job,
    policy: &Policy,
    hooks: HookSettings<'_>,
    cancel: Option<&Cancel>,
) -> PyResult<Ended> {
    let hooks = Hooks::from(hooks);
    let waiting = Waiting::new(job.timeout, cancel)?;
    let stdin = job.streams.0.guest_input()?;
    let (stdout, stderr) = guest_outputs(&job.streams.1, &job.streams.2, Some(job.max_output))?;
    py.detach(|| {
        let guest = job.source.load(&waiting, |runtime, code| match code {
            Code::Bytes(bytes) => runtime.load_bytes(UNNAMED, bytes),
            Code::File(path) => runtime.load(path),
        })?;
        let stop = CancelToken::new();
        let run = Run::new(&guest, &policy.0).args(job.args).workers(job.workers);
        let run = run.keep_going(job.keep_going).stdin(stdin).stdout(&stdout).stderr(&stderr);
        let mut running =
            pin!(with_hooks!(run.cancel_token(&stop), hooks, approve_with).run_async());
        let (report, timeout) = match waiting.finish(running.as_mut()) {
            Ok(report) => (report, policy.0.limits().timeout),
            Err(interruption) => {
                // The caller may rely on the workers and their children having gone.
                stop.cancel();
                let report = block_on(running);
                let Interruption::TimedOut(timeout) = interruption else {
                    return Err(interruption.into());
                };
                (report.map(as_timed_out), timeout)
            }
        };
        let (stdout, stderr) = (stdout.take(), stderr.take());
        let is_full = |stream: &Stream, bytes: &[u8]| {
            matches!(stream, Stream::Pipe) && bytes.len() == job.max_output
        };
        let lost_output = |cause: String| {
            if is_full(&job.streams.1, &stdout) || is_full(&job.streams.2, &stderr) {
                let message = "the guest wrote more than may be captured";
                LimitExceeded::new_err((message, "max_output", stdout.clone(), stderr.clone()))
            } else {
                failure(cause)
            }
        };
        let report = report.map_err(|error| match error {
            RunError::Io(cause) if cause.kind() == ErrorKind::StorageFull => {
                lost_output(cause.to_string())
            }
            _ => refusal(error),
        })?;
        let timeout = timeout.filter(|_| report.outcome == Outcome::TimedOut);
        if let (Some(cause), None) = (&report.lost_output, timeout) {
            return Err(lost_output(cause.clone()));
        }
        let workers = report.workers.iter().zip(&report.stats).collect();
        let summary = Summary { outcome: &report.outcome, workers, children: &report.children };
        let json =
            report_json::document(&summary, Node::default(), status(&report.outcome)).to_string();
        Ok((json, stdout, stderr, timeout.map(|it| it.as_secs_f64())))
    })
}

/// A cancellation ended the run, but it was the caller's deadline that had passed.
fn as_timed_out(mut report: Report) -> Report {
    let outcomes = report.workers.iter_mut().chain([&mut report.outcome]);
    outcomes.filter(|it| **it == Outcome::Cancelled).for_each(|it| *it = Outcome::TimedOut);
    report
}

/// What the command would exit with.
fn status(outcome: &Outcome) -> u8 {
    match outcome {
        Outcome::Exited(code) => *code,
        Outcome::TimedOut => 124,
        Outcome::Trapped(_) => 134,
        Outcome::OverLimit(_) => 137,
        _ => 125,
    }
}
