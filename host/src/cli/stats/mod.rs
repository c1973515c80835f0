//! `--stats` and `--report`

mod json;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use lockgate::{ChildrenStats, Node, Outcome};

use crate::notices::Notices;
use crate::show::printable_json;
pub use json::Summary;
use json::name;

const HEADINGS: [&str; 9] =
    ["worker", "outcome", "cpu", "waiting", "memory", "read", "mapped", "written", "children"];

#[derive(clap::Args)]
pub struct StatsFlags {
    /// Print the time, memory and traffic of each worker and of the children at the end
    #[arg(long)]
    stats: bool,
    /// Write the outcome and the same figures as JSON; %n stands for the node's index
    #[arg(long, value_name = "FILE")]
    report: Option<String>,
}

pub struct StatsWriter {
    shows_table: bool,
    file: Option<ReportFile>,
    node: Node,
}

impl StatsFlags {
    pub fn prepare(self, node: Node) -> Result<StatsWriter> {
        let path = self.report.map(|it| it.replace("%n", &node.index().to_string()));
        let file = path.map(PathBuf::from).map(ReportFile::create).transpose()?;
        Ok(StatsWriter { shows_table: self.stats, file, node })
    }
}

impl StatsWriter {
    pub fn is_wanted(&self) -> bool {
        self.shows_table || self.file.is_some()
    }

    pub fn finish(self, summary: &Summary<'_>, status: u8, notices: &Notices) -> Result<()> {
        if self.shows_table {
            notices.0.clone().write_all(table(summary).as_bytes()).ok();
        }
        self.file.map_or(Ok(()), |file| file.write(summary, self.node, status))
    }
}

fn table(summary: &Summary<'_>) -> String {
    let time = |time: Duration| format!("{:.3}s", time.as_secs_f64());
    let size = |bytes: u64| ByteSize(bytes).to_string();
    let mut rows = vec![HEADINGS.map(String::from)];
    for (index, (outcome, stats)) in summary.workers.iter().enumerate() {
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
    let ChildrenStats { cpu_time, peak_memory, bytes_written, .. } = *summary.children;
    let (cpu, memory, written) = (time(cpu_time), size(peak_memory), size(bytes_written));
    let children = (!cpu_time.is_zero())
        .then(|| format!("all children: cpu {cpu}, peak memory {memory}, written {written}\n"));
    rows.iter().map(line).chain(children).collect()
}

/// Opened before the run, since a guest could afterwards have put a link in its place.
struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path)
            .with_context(|| format!("cannot create the report {}", path.display()))?;
        Ok(Self { file, path })
    }

    fn write(mut self, summary: &Summary<'_>, node: Node, status: u8) -> Result<()> {
        let json = json::document(summary, node, status);
        (self.file.write_all(printable_json(&json).as_bytes()))
            .with_context(|| format!("cannot write the report {}", self.path.display()))
    }
}
