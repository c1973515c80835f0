//! `--stats` and `--report`

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lockgate::{Activity, Node, Outcome, Report, WorkerStats};
use serde_json::{Value, json};

use crate::show::printable_json;

const HEADINGS: [&str; 9] =
    ["worker", "outcome", "cpu", "waiting", "memory", "read", "mapped", "written", "children"];

pub fn table(report: &Report) -> String {
    let time = |time: Duration| format!("{:.3}s", time.as_secs_f64());
    let size = |bytes: u64| ByteSize(bytes).to_string();
    let mut rows = vec![HEADINGS.map(String::from)];
    for (index, (outcome, stats)) in report.workers.iter().zip(&report.stats).enumerate() {
        rows.push([
            index.to_string(),
            match outcome {
                Outcome::Exited(code) => format!("exited {code}"),
                _ => name(outcome).into(),
            },
            time(stats.cpu_time),
            time(stats.waiting_time),
            size(stats.peak_memory),
            size(stats.bytes_read),
            size(stats.bytes_mapped),
            size(stats.bytes_written),
            time(stats.child_cpu_time),
        ]);
    }
    let widths: [usize; HEADINGS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}"));
        Vec::from_iter(cells).join("  ") + "\n"
    };
    rows.iter().map(line).collect()
}

/// Opened before the run, since a guest could afterwards have put a link in its place.
pub struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path)
            .with_context(|| format!("cannot create the report {}", path.display()))?;
        Ok(Self { file, path })
    }

    pub fn write(mut self, report: &Report, node: Node, status: u8) -> Result<()> {
        let workers = report.workers.iter().zip(&report.stats).map(worker_json);
        let json = json!({
            "version": 1,
            "node": node.index(),
            "outcome": name(&report.outcome),
            "status": status,
            "workers": Vec::from_iter(workers),
        });
        (self.file.write_all(printable_json(&json).as_bytes()))
            .with_context(|| format!("cannot write the report {}", self.path.display()))
    }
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

fn name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Exited(_) => "exited",
        Outcome::Trapped(_) => "trapped",
        Outcome::NotStarted(_) => "not-started",
        Outcome::TimedOut => "timed-out",
        _ => "cancelled",
    }
}
