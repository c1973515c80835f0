//! Starts a run's workers, and stops them at the deadline, on a cancellation or after a failure.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::control::Control;
use super::crew::Crew;
use super::crowd::Crowd;
use super::plan::Plan;
use super::protect::protect_caches;
use super::report::{Outcome, Report, RunError};
use super::worker::Worker;
use crate::base::error::{Error, ErrorKind};
use crate::base::quota::Quota;
use crate::embed::{CtxBuilder, GuestOptions};
use crate::machine::Machine;
use crate::stdio::Input;
use crate::wait::{self, CancelToken};

const MAX_WORKERS: u64 = 4096;
/// How many threads are started between two looks at the deadline.
const START_BATCH: usize = 16;
/// The pause between tries to interrupt workers. There are no tries until one has to stop.
const RETRY: Duration = Duration::from_millis(2);
/// How long the output of an interrupted run may wait for a full stream.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
/// How long tokio's helper threads may take to end. One in a slow name lookup is left behind.
const HELPER_GRACE: Duration = Duration::from_millis(200);

pub(super) fn run(mut run: Plan, abandoned: &CancelToken) -> Result<Report, RunError> {
    let protected = check(&mut run)?;
    let deadline =
        wait::deadline(run.groups.iter().filter_map(|group| group.policy.limits().timeout).min());
    // This thread drives the sockets of all the workers.
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("lockgate-wasi")
        .build()?;
    let control = Arc::new(control(&run, deadline, tokio.handle())?);
    let workers = enlist(&run, &control, &protected)?;
    let mut crew = Crew::new(workers.len(), control.clone());

    let (interrupted, delivery) = tokio.block_on(async {
        let mut interruption = pin!(interruption(deadline, &run, &control, abandoned));
        let interrupted = oversee(&run, &control, &mut crew, workers, interruption.as_mut()).await;
        if interrupted.is_some() {
            let delivery = tokio::time::timeout(LAST_OUTPUT, deliver(&run.options)).await;
            return (interrupted, delivery.unwrap_or(Ok(())));
        }
        tokio::select! {
            biased;
            delivery = deliver(&run.options) => (None, delivery),
            outcome = interruption => (Some(outcome), Ok(())),
        }
    });
    tokio.shutdown_timeout(HELPER_GRACE);

    let (mut workers, stats) = crew.disband();
    if interrupted == Some(Outcome::TimedOut) {
        let stopped = workers.iter_mut().filter(|outcome| **outcome == Outcome::Cancelled);
        stopped.for_each(|outcome| *outcome = Outcome::TimedOut);
    }
    let lost_output = delivery.as_ref().err().map(ToString::to_string);
    let outcome = match interrupted.or_else(|| control.first_failure.get().cloned()) {
        Some(outcome) => outcome,
        None => delivery.map(|()| Outcome::Exited(0))?,
    };
    Ok(Report { workers, outcome, stats, lost_output })
}

/// Starts the workers and sees them all end. Returns the interruption, if that is what ended them.
async fn oversee(
    run: &Plan,
    control: &Control,
    crew: &mut Crew,
    workers: Vec<Worker>,
    mut interruption: Pin<&mut impl Future<Output = Outcome>>,
) -> Option<Outcome> {
    let mut unstarted = workers.into_iter();
    let start_all = async {
        loop {
            unstarted.by_ref().take(START_BATCH).for_each(|worker| crew.start(worker));
            if unstarted.len() == 0 || control.stop.is_cancelled() {
                break;
            }
            tokio::task::yield_now().await;
        }
    };
    let mut interrupted = tokio::select! {
        biased;
        () = start_all => None,
        outcome = &mut interruption => Some(outcome),
    };
    if interrupted.is_some() {
        control.stop.cancel();
    }
    drop(unstarted);
    if let Some(crowd) = &control.crowd {
        let _ = crowd.all_started.set(());
    }

    let mut is_halted = false;
    let mut next_try = None;
    while !crew.is_done() {
        tokio::select! {
            biased;
            () = control.stop.cancelled(), if !is_halted => {
                is_halted = true;
                run.team.0.objects.halt(Error::new(ErrorKind::Cancelled, "the run is being stopped"));
                if let Some(crowd) = &control.crowd {
                    let _ = crowd.is_halted.set(());
                }
                next_try = Some(Instant::now());
            }
            () = crew.record_next_end() => {}
            outcome = &mut interruption, if !is_halted && interrupted.is_none() => {
                interrupted = Some(outcome);
                control.stop.cancel();
            }
            () = alarm(control) => next_try = Some(Instant::now()),
            () = wait::until(next_try) => {
                // Signalling thousands of threads takes a while, and must leave them time to end.
                let started = Instant::now();
                next_try = crew.interrupt().then(|| started + RETRY + 8 * started.elapsed());
            }
        }
    }
    interrupted
}

/// Refuses what only shows with the whole team in view, and keeps the code caches out of its
/// policies. Returns what no approval may make writable.
fn check(run: &mut Plan) -> Result<Arc<[PathBuf]>, RunError> {
    let counts = || run.groups.iter().map(|group| u64::from(group.count));
    if counts().any(|count| count == 0) || counts().sum::<u64>() > MAX_WORKERS {
        return Err(RunError::WorkerCount);
    }
    let mut protected = Vec::new();
    for group in &run.groups {
        for writer in &run.groups {
            group.policy.check_maps_against(&writer.policy).map_err(RunError::Policy)?;
        }
        protected.extend(group.policy.mapped_roots().map(|(root, _)| root.to_owned()));
    }
    for runtime in Vec::from_iter(run.groups.iter().map(|group| group.guest.runtime.clone())) {
        for group in &mut run.groups {
            let (policy, caches) =
                protect_caches(&runtime, &group.policy, run.options.approver.is_some())?;
            group.policy = policy;
            protected.extend(caches);
        }
    }
    Ok(protected.into())
}

fn control(
    run: &Plan,
    deadline: Option<Instant>,
    tokio: &tokio::runtime::Handle,
) -> io::Result<Control> {
    let needs_bell =
        run.groups.iter().any(|it| !it.guest.runtime.settings().has_interrupt_checks());
    let bell = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
    Ok(Control {
        stop: CancelToken::new(),
        crowd: Crowd::of(run, deadline),
        keep_going: run.keep_going,
        team_can_write: run.options.approver.is_some()
            || run.groups.iter().any(|group| group.policy.writable().next().is_some()),
        tokio: tokio.clone(),
        first_failure: OnceLock::new(),
        alarm_bell: needs_bell.then(bell).transpose()?,
    })
}

/// Every worker joins the team before any starts.
fn enlist(
    run: &Plan,
    control: &Arc<Control>,
    protected: &Arc<[PathBuf]>,
) -> io::Result<Vec<Worker>> {
    let team = &run.team.0;
    team.objects.reserve_workers(run.groups.iter().map(|group| group.count).sum());
    let cpus = if run.pin { Machine::detect().pinning_order() } else { Vec::new() };
    let mut cpus = cpus.iter().copied().cycle();
    let mut workers = Vec::new();
    for group in run.groups.iter().cloned().map(Arc::new) {
        let child_quota = Quota::new(group.policy.limits().children.into());
        for _ in 0..group.count {
            let mut options = GuestOptions { cancel: control.stop.clone(), ..run.options.clone() };
            if !workers.is_empty() {
                options.stdin = Input::default();
            }
            let builder = CtxBuilder {
                policy: group.policy.clone(),
                place: Some((team.clone(), workers.len() as u32)),
                child_quota: child_quota.clone(),
                protected: protected.clone(),
                options,
            };
            let ctx = builder.build().map_err(io::Error::other)?;
            workers.push(Worker::new(group.clone(), ctx, control.clone(), cpus.next()));
        }
    }
    Ok(workers)
}

async fn interruption(
    deadline: Option<Instant>,
    run: &Plan,
    control: &Control,
    abandoned: &CancelToken,
) -> Outcome {
    let readable = async {
        wait::ready(run.cancel_fd.as_ref()?.as_fd(), PollFlags::POLLIN).await;
        Some(())
    };
    let seen_by_a_worker = async {
        control.crowd.as_ref()?.cancelled.cancelled().await;
        Some(())
    };
    tokio::select! {
        () = wait::until(deadline) => Outcome::TimedOut,
        Some(()) = readable => Outcome::Cancelled,
        Some(()) = seen_by_a_worker => Outcome::Cancelled,
        () = run.options.cancel.cancelled() => Outcome::Cancelled,
        () = abandoned.cancelled() => Outcome::Cancelled,
    }
}

async fn alarm(control: &Control) {
    if let Some(bell) = &control.alarm_bell {
        wait::ready(bell.as_fd(), PollFlags::POLLIN).await;
        if bell.read().is_ok() {
            return;
        }
    }
    std::future::pending().await
}

/// Output whose reader has left is not missed. Any other loss is an error.
async fn deliver(options: &GuestOptions) -> io::Result<()> {
    for (name, output) in [("stdout", &options.stdout), ("stderr", &options.stderr)] {
        if let Err(error) = output.drained().await
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(io::Error::new(
                error.kind(),
                format!("cannot write the guest's {name}: {error}"),
            ));
        }
    }
    Ok(())
}
