//! `lockgate run`

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lockgate::{AuditLog, Input, Machine, Node, Outcome, Output, Report, Run, Runtime};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::O_APPEND;
use nix::sys::stat::fstat;

use crate::notices::{Notices, Once};
use crate::policy_flags::PolicyFlags;
use crate::show::describe_error;
use crate::signals;

const TIMED_OUT: u8 = 124;
pub const NOT_STARTED: u8 = 125;
const TRAPPED: u8 = 134;

/// How long the host's last words may wait for a full stderr.
const LAST_WORDS: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Exits with the guest's status; 124 after a timeout; 125 if it could not start; 134 after a trap.

Examples:
  lockgate run -w auto --allow-read books --allow-run 'gzip -dc' wordfreq.wasm books/*
  lockgate run --allow-shell --timeout 10s pipe.wasm -c 'sort | uniq -c' < names.txt
  lockgate run -w 4 --allow-map model.safetensors tensors.wasm model.safetensors
  mpirun -n 3 lockgate run --node auto --policy job.toml --audit audit.%n.jsonl job.wasm";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "lockgate run [OPTIONS] COMPONENT [ARGS]...")]
pub struct Options {
    /// The component, then its arguments: all that follows it goes to the guest
    #[arg(value_name = "COMPONENT", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    command: Vec<String>,
    /// How many instances to run, each on a thread; auto is one for each usable CPU
    #[arg(short, long, value_name = "N|auto", default_value = "1", value_parser = parse_workers)]
    workers: u32,
    /// Pin each worker to a physical core of its own, fastest first
    #[arg(long)]
    pin: bool,
    /// Let the other workers go on after one fails
    #[arg(long)]
    keep_going: bool,
    /// This process's place in a cluster job; auto asks Open MPI, Slurm or torchrun
    #[arg(long, value_name = "I/N|auto", default_value = "0/1", value_parser = parse_node)]
    node: Node,
    /// Log each open and close, and how many bytes were mapped and read
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    grants: PolicyFlags,
}

fn parse_workers(text: &str) -> Result<u32, &'static str> {
    match text {
        "auto" => Ok(Machine::detect().parallelism()),
        _ => text.parse().or(Err("expected a number, or auto")),
    }
}

fn parse_node(text: &str) -> Result<Node, lockgate::Error> {
    if text == "auto" { Node::from_env() } else { text.parse() }
}

pub fn run(options: Options) -> Result<u8> {
    signals::prepare_process()?;
    let notices = Notices(Output::stderr()?);
    notices.show_library_log(options.verbose);
    let code = match start(options, &notices) {
        Ok(report) => conclude(&report, &notices),
        Err(error) => {
            notices.say(describe_error(&error));
            NOT_STARTED
        }
    };
    let _ = notices.0.drain(LAST_WORDS);
    Ok(code)
}

fn start(options: Options, notices: &Notices) -> Result<Report> {
    let (component, args) = options.command.split_first().context("name a component")?;
    let audit_path = options.grants.audit_path(options.node);
    let policy = options.grants.policy()?;
    // Unmapping its code just before the process exits would only take time.
    let guest =
        ManuallyDrop::new(Runtime::new()?.load(component).with_context(|| component.clone())?);

    let denials = Once::new(notices);
    let mut run = Run::new(&guest, &policy)
        .args(args)
        .workers(options.workers)
        .pin(options.pin)
        .keep_going(options.keep_going)
        .node(options.node)
        .stdin(Input::stdin()?)
        .stdout(&stdout(&notices.0)?)
        .stderr(&notices.0)
        .audit(move |event| {
            denials.say_if_denied(event);
            Ok(())
        });
    if let Some(path) = audit_path {
        let log = AuditLog::open(&path)
            .with_context(|| format!("cannot open the audit log {}", path.display()))?;
        ensure!(
            !is_overwritten_by_output(&path),
            "the audit log is also stdout or stderr, which would overwrite it: redirect with >>"
        );
        let failures = Once::new(notices);
        run = run.audit(move |event| {
            log.append(event).inspect_err(|error| {
                failures.say(format!("cannot write the audit log, so requests are denied: {error}"))
            })
        });
    }
    Ok(run.cancel_when_readable(signals::catch_interrupts()?).run()?)
}

fn is_overwritten_by_output(path: &Path) -> bool {
    let Ok(log) = path.metadata() else { return false };
    [io::stdout().as_fd(), io::stderr().as_fd()].into_iter().any(|stream| {
        let appends = fcntl(stream, FcntlArg::F_GETFL).is_ok_and(|flags| flags & O_APPEND != 0);
        let is_log = fstat(stream).is_ok_and(|it| (it.st_dev, it.st_ino) == (log.dev(), log.ino()));
        log.is_file() && is_log && !appends
    })
}

/// After `2>&1`, one queue has to serve both streams, or their lines could mix.
fn stdout(stderr: &Output) -> io::Result<Output> {
    let (out, err) = (fstat(io::stdout())?, fstat(io::stderr())?);
    let is_same = (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino);
    if is_same { Ok(stderr.clone()) } else { Output::stdout() }
}

fn conclude(report: &Report, notices: &Notices) -> u8 {
    let mut said: Vec<&Outcome> = Vec::new();
    for (index, outcome) in report.workers.iter().enumerate() {
        if matches!(outcome, Outcome::Trapped(_) | Outcome::NotStarted(_))
            && !said.contains(&outcome)
        {
            notices.say(format_args!("worker {index} {outcome}"));
            said.push(outcome);
        }
    }
    match report.outcome {
        Outcome::Exited(code) => code,
        Outcome::Trapped(_) => TRAPPED,
        Outcome::TimedOut => {
            notices.say("the run timed out: see --timeout");
            TIMED_OUT
        }
        _ => signals::exit_code().unwrap_or(NOT_STARTED),
    }
}
