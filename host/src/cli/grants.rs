//! The flags that make up a policy, which `run` and `check` share.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use lockgate::{Limits, Node, Policy, PolicyBuilder, RunRule};

#[derive(clap::Args)]
#[command(next_help_heading = "Grants")]
pub struct Grants {
    /// Start from this policy file; the other flags add to it
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Let the guest and its children read a file, or all beneath a folder
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let them read and write it
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let them read it, and the guest map it: your word that it will not change during the run
    #[arg(long, value_name = "PATH")]
    allow_map: Vec<PathBuf>,
    /// Let the guest open this inherited descriptor as fd:///N
    #[arg(long, value_name = "N")]
    allow_fd: Vec<u32>,
    /// Let the guest start a program: with any arguments, or with those that fit the patterns
    ///
    /// `*` is one argument that does not start with `-`, `?` is any one, and a final `**` is any rest.
    #[arg(long, value_name = "'PROGRAM [PATTERN]...'", value_parser = parse_rule)]
    allow_run: Vec<RunRule>,
    /// Let the guest run any line under bash, confined like any other child
    #[arg(long)]
    allow_shell: bool,
    /// Let the guest learn the CPU's shape
    #[arg(long)]
    allow_cpu_info: bool,
    /// Let the guest read and write a folder, under another name if one is given
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<String>,
    /// Set a variable for the guest, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Start children with all of your own rights, as on a kernel that cannot confine them
    #[arg(long)]
    unconfined_children: bool,
    /// Append a JSON line for each decision; %n stands for the node's index
    #[arg(long, value_name = "FILE")]
    audit: Option<String>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// End the run after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// Memory for each worker [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Bytes in the team's objects and queues [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_shared: Option<u64>,
    /// Children at once [default: 256]
    #[arg(long, value_name = "N")]
    max_children: Option<u32>,
    /// Handles for each worker [default: 4096]
    #[arg(long, value_name = "N")]
    max_handles: Option<u32>,
    /// Private memory for each child process [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_child_memory: Option<u64>,
    /// CPU time for each child process
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_child_cpu: Option<Duration>,
    /// The largest file that a child may write
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_child_file_size: Option<u64>,
    /// Open descriptors for each child process [default: 1024]
    #[arg(long, value_name = "N")]
    max_child_files: Option<u64>,
    /// How many processes your user may have before a child can no longer fork
    #[arg(long, value_name = "N")]
    max_child_processes: Option<u64>,
}

impl Grants {
    pub fn audit_path(&self, node: Node) -> Option<PathBuf> {
        Some(self.audit.as_ref()?.replace("%n", &node.index().to_string()).into())
    }

    pub fn policy(self) -> Result<Policy> {
        let mut builder = self.policy.iter().fold(Policy::builder(), PolicyBuilder::file);
        builder = self.allow_read.iter().fold(builder, PolicyBuilder::read);
        builder = self.allow_write.iter().fold(builder, PolicyBuilder::write);
        builder = self.allow_map.iter().fold(builder, PolicyBuilder::map);
        builder = self.allow_fd.into_iter().fold(builder, PolicyBuilder::inherited_fd);
        builder = self.allow_run.into_iter().fold(builder, PolicyBuilder::run);
        for dir in &self.dir {
            let (host, guest) = dir.split_once("::").unwrap_or((dir, dir));
            builder = builder.dir(host, guest);
        }
        for variable in &self.env {
            if let Some((name, value)) = variable.split_once('=') {
                builder = builder.env(name, value);
            } else if let Ok(value) = env::var(variable) {
                builder = builder.env(variable, value);
            }
        }
        if self.allow_shell {
            builder = builder.shell();
        }
        if self.allow_cpu_info {
            builder = builder.cpu_info();
        }
        if self.unconfined_children {
            builder = builder.unconfined_children();
        }
        Ok(builder.limits(move |limits| self.limits.apply(limits)).build()?)
    }
}

impl LimitFlags {
    fn apply(self, limits: &mut Limits) {
        limits.timeout = self.timeout.or(limits.timeout);
        limits.memory = self.max_memory.unwrap_or(limits.memory);
        limits.shared = self.max_shared.unwrap_or(limits.shared);
        limits.children = self.max_children.unwrap_or(limits.children);
        limits.handles = self.max_handles.unwrap_or(limits.handles);
        limits.child_memory = self.max_child_memory.or(limits.child_memory);
        limits.child_cpu = self.max_child_cpu.or(limits.child_cpu);
        limits.child_file_size = self.max_child_file_size.or(limits.child_file_size);
        limits.child_files = self.max_child_files.or(limits.child_files);
        limits.child_processes = self.max_child_processes.or(limits.child_processes);
    }
}

fn parse_rule(line: &str) -> Result<RunRule> {
    let words = shell_words::split(line)?;
    let (program, pattern) = words.split_first().context("it names no program")?;
    let rule = RunRule::new(program);
    Ok(if pattern.is_empty() { rule } else { rule.args(pattern) })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<bytesize::ByteSize>().map(|size| size.0).or(Err("expected a size, such as 1GiB"))
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).or(Err("expected a time, such as 30s"))
}
