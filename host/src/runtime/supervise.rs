//! Starts a run's workers, and stops them at the deadline, on a cancellation or after a failure.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use tokio::sync::mpsc;

use super::control::Control;
use super::plan::Plan;
use super::worker::Worker;
use super::{Outcome, Report, RunError};
use crate::base::error::{Error, ErrorKind};
use crate::base::shared::Shared;
use crate::embed::{CtxBuilder, GuestOptions};
use crate::machine::Machine;
use crate::policy::real_path;
use crate::stdio::Input;
use crate::wait::{self, CancelToken};

const MAX_WORKERS: u64 = 4096;
/// Epochs tick only while a run is stopping. One tick could be missed by a worker that is just
/// setting its next deadline.
const TICK: Duration = Duration::from_millis(5);
/// Only WASI's `open` of a FIFO can keep a helper thread longer, and that is left behind.
const HELPER_GRACE: Duration = Duration::from_millis(200);

pub(super) fn run(run: Plan, abandoned: &CancelToken) -> Result<Report, RunError> {
    let protected = check(&run)?;
    let deadline =
        wait::deadline(run.groups.iter().filter_map(|group| group.policy.limits().timeout).min());
    // This thread drives WASI's timers for all the workers.
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("lockgate-wasi")
        .build()?;
    let control = Control {
        stop: CancelToken::new(),
        keep_going: run.keep_going,
        team_can_write: run.options.approver.is_some()
            || run.groups.iter().any(|group| group.policy.writable().next().is_some()),
        tokio: tokio.handle().clone(),
        first_failure: OnceLock::new(),
    };
    let workers = enlist(&run, &control, &protected)?;
    let interruption = || interruption(deadline, &run, abandoned);

    let (mut interrupted, mut outcomes) = thread::scope(|scope| {
        // Nothing is sent: the channel closes when the last worker has dropped its sender.
        let (running, mut all_ended) = mpsc::channel::<()>(1);
        let threads = workers.into_iter().enumerate().map(|(index, worker)| {
            let (running, control) = (running.clone(), &control);
            thread::Builder::new()
                .name(format!("worker-{index}"))
                .spawn_scoped(scope, move || {
                    let _running = running;
                    worker.run(control)
                })
                .map_err(|error| Outcome::NotStarted(format!("cannot start a thread: {error}")))
                .inspect_err(|outcome| control.note_failure(outcome))
        });
        let threads: Vec<_> = threads.collect();
        drop(running);

        let interrupted = tokio.block_on(async {
            let interrupted = tokio::select! {
                biased;
                _ = all_ended.recv() => return None,
                () = control.stop.cancelled() => None,
                outcome = interruption() => Some(outcome),
            };
            control.stop.cancel();
            run.team.0.objects.halt(Error::new(ErrorKind::Cancelled, "the run is being stopped"));
            loop {
                run.groups.iter().for_each(|group| group.guest.runtime.engine().increment_epoch());
                if tokio::time::timeout(TICK, all_ended.recv()).await.is_ok() {
                    return interrupted;
                }
            }
        });
        let join = |thread: thread::ScopedJoinHandle<'_, Outcome>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        (
            interrupted,
            threads
                .into_iter()
                .map(|thread| thread.map_or_else(|outcome| outcome, join))
                .collect::<Vec<_>>(),
        )
    });

    let mut delivery = Ok(());
    if interrupted.is_none() {
        tokio.block_on(async {
            tokio::select! {
                biased;
                result = deliver(&run.options) => delivery = result,
                outcome = interruption() => interrupted = Some(outcome),
            }
        });
    } else if interrupted == Some(Outcome::TimedOut) {
        outcomes
            .iter_mut()
            .filter(|outcome| **outcome == Outcome::Cancelled)
            .for_each(|outcome| *outcome = Outcome::TimedOut);
    }
    tokio.shutdown_timeout(HELPER_GRACE);
    let outcome = match interrupted.or(control.first_failure.into_inner()) {
        Some(outcome) => outcome,
        None => delivery.map(|()| Outcome::Exited(0))?,
    };
    Ok(Report { workers: outcomes, outcome })
}

/// Refuses what only shows with the whole team in view, and returns what nobody may come to write.
fn check(run: &Plan) -> Result<Arc<[PathBuf]>, RunError> {
    let counts = || run.groups.iter().map(|group| u64::from(group.count));
    if counts().any(|count| count == 0) || counts().sum::<u64>() > MAX_WORKERS {
        return Err(RunError::WorkerCount);
    }
    let mut protected = Vec::new();
    for group in &run.groups {
        let cache = group.guest.runtime.cache_dir();
        for writer in run.groups.iter().map(|other| &other.policy) {
            group.policy.check_maps_against(writer).map_err(RunError::Policy)?;
            if let Some(grant) = cache.and_then(|cache| writer.write_grant_over(cache)) {
                return Err(RunError::WritableCache(grant));
            }
        }
        protected.extend(cache.map(real_path));
        protected.extend(group.policy.mapped_roots().map(|(root, _)| root.to_owned()));
    }
    Ok(protected.into())
}

/// Every worker joins the team before any starts.
fn enlist<'a>(
    run: &'a Plan,
    control: &Control,
    protected: &Arc<[PathBuf]>,
) -> io::Result<Vec<Worker<'a>>> {
    let team = &run.team.0;
    team.objects.reserve_workers(run.groups.iter().map(|group| group.count).sum());
    let cpus = if run.pin { Machine::detect().pinning_order() } else { Vec::new() };
    let mut cpus = cpus.iter().copied().cycle();
    let mut workers = Vec::new();
    for group in &run.groups {
        let component = Shared::default();
        for _ in 0..group.count {
            let mut options = GuestOptions { cancel: control.stop.clone(), ..run.options.clone() };
            if !workers.is_empty() {
                options.stdin = Input::default();
            }
            let builder = CtxBuilder {
                policy: group.policy.clone(),
                place: Some((team.clone(), workers.len() as u32)),
                component: component.clone(),
                protected: protected.clone(),
                options,
            };
            workers.push(Worker {
                group,
                ctx: builder.build().map_err(io::Error::other)?,
                cpu: cpus.next(),
            });
        }
    }
    Ok(workers)
}

async fn interruption(deadline: Option<Instant>, run: &Plan, abandoned: &CancelToken) -> Outcome {
    let readable = async {
        wait::ready(run.cancel_fd.as_ref()?.as_fd(), PollFlags::POLLIN).await;
        Some(())
    };
    tokio::select! {
        () = wait::until(deadline) => Outcome::TimedOut,
        Some(()) = readable => Outcome::Cancelled,
        () = run.options.cancel.cancelled() => Outcome::Cancelled,
        () = abandoned.cancelled() => Outcome::Cancelled,
    }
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
