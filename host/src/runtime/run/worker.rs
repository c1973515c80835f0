//! One instance, on one thread.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tokio::sync::mpsc::UnboundedSender;
use wasmtime::{Store, WasmBacktrace};

use super::Group;
use super::control::Control;
use super::probe::Probe;
use super::report::{Activity, Outcome, WorkerStats};
use crate::base::text;
use crate::bind::{Waiting, cancelled};
use crate::embed::LockgateCtx;
use crate::preview1::Preview1;
use crate::runtime::guest::program::WorkerData;
use crate::runtime::store::backtrace;
use crate::runtime::store::ending::Ending;
use crate::runtime::store::{GuestStore, StoreSetup};
use crate::wait;

pub(super) struct Worker {
    pub role: Role,
    ctx: LockgateCtx,
}

/// All of a worker but its guest's state.
pub(super) struct Role {
    pub index: usize,
    pub group: Arc<Group>,
    pub probe: Arc<Probe>,
    control: Arc<Control>,
    cpu: Option<u32>,
}

/// A worker's last message. By then its children are dead and its output is queued.
pub(super) struct WorkerEnd {
    pub index: usize,
    pub result: thread::Result<(Outcome, WorkerStats)>,
}

/// How the guest's call ended.
struct Conclusion {
    outcome: Outcome,
    stopped_while: Option<Activity>,
    stack: Option<String>,
}

impl From<Outcome> for Conclusion {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, stopped_while: None, stack: None }
    }
}

impl Conclusion {
    fn stopped(activity: Activity) -> Self {
        Self { stopped_while: Some(activity), ..Outcome::Cancelled.into() }
    }
}

impl Worker {
    pub fn new(
        group: Arc<Group>,
        ctx: LockgateCtx,
        control: Arc<Control>,
        cpu: Option<u32>,
    ) -> Self {
        let probe = Probe::new(&group.guest, &control, ctx.common.usage.clone()).into();
        Self { role: Role { index: ctx.worker as usize, group, probe, control, cpu }, ctx }
    }

    pub fn run(self, ends: &UnboundedSender<WorkerEnd>) {
        let Self { role, ctx } = self;
        let _tokio = role.control.tokio.enter();
        let _span = tracing::debug_span!("worker", index = role.index).entered();
        role.probe.attach_to_this_thread();
        let result = panic::catch_unwind(AssertUnwindSafe(|| role.perform(ctx)));
        // The store has gone by now, so the children's time is known.
        let result = result.map(|Conclusion { outcome, stopped_while, stack }| {
            (outcome, WorkerStats { stopped_while, stack, ..role.probe.stats() })
        });
        ends.send(WorkerEnd { index: role.index, result }).ok();
    }
}

impl Role {
    fn perform(&self, ctx: LockgateCtx) -> Conclusion {
        let member = ctx.member.clone();
        let mut store = match self.prepare(ctx) {
            Ok(store) => store,
            Err(cause) => {
                let outcome = Outcome::NotStarted(cause);
                self.control.note_failure(&outcome);
                member.finish(false);
                return outcome.into();
            }
        };
        let conclusion = if self.control.scope.stop.is_cancelled() {
            Conclusion::stopped(Activity::Starting)
        } else if let Some(parking) = &self.probe.parking {
            parking.during(|| self.execute(&mut store.0))
        } else {
            self.execute(&mut store.0)
        };
        self.announce(store.0.data(), conclusion)
    }

    fn prepare(&self, ctx: LockgateCtx) -> Result<GuestStore<Option<Preview1>>, String> {
        if let Some(cpu) = self.cpu {
            pin_to(cpu).map_err(|errno| format!("cannot pin it to CPU {cpu}: {}", errno.desc()))?;
        }
        if let Some(overload) = &self.control.overload {
            // On Linux this applies to the calling thread alone. It comes before the wait because
            // changing the priorities of competing threads can starve the supervisor for seconds.
            let _ = rustix::process::nice(overload.niceness);
            overload.all_started.wait();
        }
        let setup = StoreSetup {
            runtime: &self.group.guest.runtime,
            args: &self.group.args,
            alarm: self.probe.alarm.clone(),
            team_can_write: self.control.scope.may_write(),
            memory_used: self.probe.memory_used.clone(),
            waiting: Waiting::ParkThread,
        };
        let guest = &self.group.guest;
        let state = guest.program.state(&ctx, &self.group.args, guest.path_style);
        Ok(GuestStore::new(setup, ctx, state))
    }

    fn execute(&self, store: &mut Store<WorkerData>) -> Conclusion {
        let guest = &self.group.guest;
        let mut has_started = false;
        let call = guest.program.run(store, &mut has_started);
        let result = wait::block_on(wait::unless(self.control.scope.stop.cancelled(), call));
        let error = match result.unwrap_or_else(|| Err(cancelled())) {
            Ok(status) => return Outcome::Exited(status).into(),
            Err(error) => error,
        };
        match Ending::of(&error, store.engine(), store.data(), has_started) {
            Ending::Exited(status) => Outcome::Exited(status).into(),
            Ending::Trapped(cause) | Ending::OutOfMemory(cause) => Outcome::Trapped(cause).into(),
            Ending::NotStarted(cause) => Outcome::NotStarted(cause).into(),
            Ending::Stopped => {
                let wait = wait::take_abandoned().filter(|_| !store.data().was_computing);
                let stack = error
                    .downcast_ref::<WasmBacktrace>()
                    .filter(|_| guest.runtime.settings().debug);
                Conclusion {
                    stack: stack.map(backtrace::describe),
                    ..Conclusion::stopped(
                        wait.map_or(Activity::Running, |what| {
                            Activity::Waiting(text::escaped(&what))
                        }),
                    )
                }
            }
        }
    }

    /// The others hear of the end before the store goes, and with it any lock that they wait for.
    fn announce(&self, data: &WorkerData, conclusion: Conclusion) -> Conclusion {
        self.probe.note_guest_has_ended();
        let conclusion = data
            .verify_mappings()
            .map_or_else(|change| Outcome::Trapped(change).into(), |()| conclusion);
        let outcome = &conclusion.outcome;
        if !outcome.success() && *outcome != Outcome::Cancelled {
            self.control.note_failure(outcome);
        }
        data.lockgate.member.finish(outcome.success());
        conclusion
    }
}

fn pin_to(cpu: u32) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu as usize)?;
    sched_setaffinity(Pid::from_raw(0), &only)
}
