//! A report's format, version 1. The Python package includes this file too.

use lockgate::{Activity, ChildrenStats, Node, Outcome, WorkerStats};
use serde_json::{Value, json};

/// How a run ended. `exec` counts as a run with one worker.
pub struct Summary<'a> {
    pub outcome: &'a Outcome,
    pub workers: Vec<(&'a Outcome, &'a WorkerStats)>,
    pub children: &'a ChildrenStats,
}

pub fn document(summary: &Summary<'_>, node: Node, status: u8) -> Value {
    let workers = summary.workers.iter().copied().map(worker_json);
    let limit = if let Outcome::OverLimit(limit) = summary.outcome {
        Some(limit.to_string())
    } else {
        None
    };
    json!({
        "version": 1,
        "node": node.index(),
        "outcome": name(summary.outcome),
        "limit": limit,
        "status": status,
        "workers": Vec::from_iter(workers),
        "children": {
            "cpu_seconds": summary.children.cpu_time.as_secs_f64(),
            "peak_memory_bytes": summary.children.peak_memory,
            "bytes_written": summary.children.bytes_written,
        },
    })
}

fn worker_json((outcome, stats): (&Outcome, &WorkerStats)) -> Value {
    let (code, cause) = match outcome {
        Outcome::Exited(code) => (Some(code), None),
        Outcome::Trapped(cause) | Outcome::NotStarted(cause) => (None, Some(cause)),
        _ => (None, None),
    };
    json!({
        "outcome": name(outcome),
        "code": code,
        "cause": cause,
        "cpu_seconds": stats.cpu_time.as_secs_f64(),
        "waiting_seconds": stats.waiting_time.as_secs_f64(),
        "peak_memory_bytes": stats.peak_memory,
        "bytes_read": stats.bytes_read,
        "bytes_mapped": stats.bytes_mapped,
        "bytes_written": stats.bytes_written,
        "children_cpu_seconds": stats.child_cpu_time.as_secs_f64(),
        "stopped_while": stats.stopped_while.as_ref().map(Activity::to_string),
        "stack": stats.stack,
    })
}

pub fn name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Exited(_) => "exited",
        Outcome::Trapped(_) => "trapped",
        Outcome::NotStarted(_) => "not-started",
        Outcome::TimedOut => "timed-out",
        Outcome::OverLimit(_) => "over-limit",
        _ => "cancelled",
    }
}
