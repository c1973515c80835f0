//! `lockgate run`

use std::mem::ManuallyDrop;

use anyhow::{Context, Result};
use lockgate::{Input, Machine, Output, Policy, Run};
use nix::sys::resource::{Resource, getrlimit};

use crate::compile::{self, CompileFlags};
use crate::ending::{self, NOT_STARTED};
use crate::node::{NodeFlag, Place};
use crate::notices::Notices;
use crate::policy_flags::PolicyFlags;
use crate::prove::ProveFlags;
use crate::show::describe_error;
use crate::signals;
use crate::stats::{StatsFlags, Summary};

const EXAMPLES: &str = "\
Exits with the guest's status; 124 after a timeout; 125 if it could not start; 126 after a denial
under --fail-on-deny; 134 after a trap; 137 past a total limit.

Examples:
  lockgate run -w auto --allow-read books --allow-run 'gzip -dc' wordfreq.wasm books/*
  lockgate run --allow-shell --timeout 10s pipe.wasm -c 'sort | uniq -c' < names.txt
  lockgate run -w 4 --allow-map model.safetensors tensors.wasm model.safetensors
  mpirun -n 3 lockgate run --node auto --policy job.toml --audit audit.%n.jsonl job.wasm";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "lockgate run [OPTIONS] COMPONENT [ARGS]...")]
pub struct Options {
    #[command(flatten)]
    guest: GuestFlags,
    /// This process's place in a cluster job; auto asks the launcher, and mpi also joins the nodes
    #[arg(long, value_name = "I/N|auto|mpi", value_parser = NodeFlag::parse)]
    node: Option<NodeFlag>,
    #[command(flatten)]
    stats: StatsFlags,
    /// Log each open and close, and how many bytes were mapped and read
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    grants: PolicyFlags,
    #[command(flatten)]
    proving: ProveFlags,
}

/// What to run, and on how many workers.
#[derive(clap::Args)]
struct GuestFlags {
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
    /// Call this export in place of main and print its result, both in WAVE
    #[arg(long, value_name = "'NAME(ARGS)'")]
    invoke: Option<String>,
    #[command(flatten)]
    compiling: CompileFlags,
}

fn parse_workers(text: &str) -> Result<u32, &'static str> {
    match text {
        "auto" => Ok(Machine::detect().parallelism()),
        _ => text.parse().or(Err("expected a number, or auto")),
    }
}

pub fn run(options: Options) -> Result<u8> {
    signals::prepare_process()?;
    let notices = Notices(Output::stderr()?);
    notices.show_library_log(options.verbose);
    let place = Place::take(options.node, options.guest.workers, &notices)?;
    let code = run_and_report(options, &place, &notices).unwrap_or_else(|error| {
        notices.say(describe_error(&error));
        NOT_STARTED
    });
    notices.flush_last_words();
    place.leave(code);
    Ok(code)
}

fn run_and_report(options: Options, place: &Place, notices: &Notices) -> Result<u8> {
    let node = place.node;
    let reporter = options.stats.prepare(node)?;
    let audit_path = options.grants.audit_path(node);
    let (policy, _delegation) = options.grants.policy_for_children()?;
    let proof = options.proving.prepare(&policy, audit_path.as_deref(), notices)?;
    let run = describe(&options.guest, &policy, place, notices)?;
    let (run, caught) =
        (run.watch_children(proof.watches()).audit(proof.observer()), signals::catch()?);
    let run = run.measure_children(reporter.is_wanted()).job_control(caught.job_control());
    let report = run.cancel_when_readable(caught.interrupt_notice()?).run()?;

    let code = ending::conclude(&report, node, notices);
    proof.hint_at_failed_child(&report.outcome, notices);
    let code = proof.conclude(&report.outcome, code, notices);
    let workers = report.workers.iter().zip(&report.stats).collect();
    reporter.finish(
        &Summary { outcome: &report.outcome, workers, children: &report.children },
        code,
        notices,
    )?;
    Ok(code)
}

fn describe(
    options: &GuestFlags,
    policy: &Policy,
    place: &Place,
    notices: &Notices,
) -> Result<Run> {
    let (component, args) = options.command.split_first().context("name a component")?;
    let reservation = memory_reservation(policy, options.workers)?;
    let runtime = options.compiling.runtime().memory_reservation(reservation).build()?;
    let guest = match &options.invoke {
        Some(call) => runtime.load_call(component, call),
        None => runtime.load(component),
    };
    // Unmapping its code just before the process exits would only take time.
    let guest = ManuallyDrop::new(guest.map_err(|it| compile::explain(component.as_ref(), it))?);

    Ok(Run::new(&guest, policy)
        .args(args)
        .workers(options.workers)
        .pin(options.pin)
        .keep_going(options.keep_going)
        .node(place.node_for(policy)?)
        .stdin(Input::stdin()?)
        .stdout(&notices.stdout()?)
        .stderr(&notices.0))
}

/// Code is fastest with 4 GiB of address space for each memory. Where `ulimit -v` leaves no room for
/// that, a memory gets only what it may use.
fn memory_reservation(policy: &Policy, workers: u32) -> Result<u64> {
    /// The host's own needs, and a worker's memory with its guard regions, stacks and heap.
    const HOST: u64 = 1 << 30;
    const WORKER: u64 = (4 << 30) + (256 << 20);
    let (address_space, _) = getrlimit(Resource::RLIMIT_AS)?;
    let is_short = address_space < HOST + u64::from(workers) * WORKER;
    Ok(if is_short { policy.limits().memory } else { u64::MAX })
}
