//! The threads of a run's workers, as their supervisor sees them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::control::Control;
use super::freeze;
use super::probe::Probe;
use super::report::{Activity, Outcome, WorkerStats};
use super::worker::{Worker, WorkerEnd};
use crate::runtime::engine::Runtime;

/// How long a process that exits after its run waits for a worker that can be neither woken nor
/// frozen, because it is in the kernel or in one of Wasmtime's routines. The watchdog then ends its
/// children.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// The same, for one whose guest has ended and which is cleaning up.
const CLEAN_UP_STUCK_AFTER: Duration = Duration::from_secs(10);

pub(super) struct WorkerThreads {
    control: Arc<Control>,
    running: BTreeMap<usize, Running>,
    /// Joined last, so that the supervisor never waits for one of them while others need it.
    finished: Vec<JoinHandle<()>>,
    results: Vec<(Outcome, WorkerStats)>,
    panic: Option<Box<dyn Any + Send>>,
    sender: UnboundedSender<WorkerEnd>,
    ends: UnboundedReceiver<WorkerEnd>,
}

struct Running {
    thread: JoinHandle<()>,
    runtime: Runtime,
    probe: Arc<Probe>,
    first_interrupted: Option<Instant>,
}

impl WorkerThreads {
    pub fn new(size: usize, control: Arc<Control>) -> Self {
        let unstarted =
            WorkerStats { stopped_while: Some(Activity::Starting), ..WorkerStats::default() };
        let (sender, ends) = unbounded_channel();
        Self {
            control,
            running: BTreeMap::new(),
            finished: Vec::new(),
            results: vec![(Outcome::Cancelled, unstarted); size],
            panic: None,
            sender,
            ends,
        }
    }

    pub fn start(&mut self, worker: Worker) {
        let (index, probe) = (worker.role.index, worker.role.probe.clone());
        let runtime = worker.role.group.guest.runtime.clone();
        let sender = self.sender.clone();
        match thread::Builder::new()
            .name(format!("worker-{index}"))
            .spawn(move || worker.run(&sender))
        {
            Ok(thread) => {
                self.running
                    .insert(index, Running { thread, runtime, probe, first_interrupted: None });
            }
            Err(error) => {
                let outcome = Outcome::NotStarted(format!("cannot start a thread: {error}"));
                self.control.note_failure(&outcome);
                self.results[index] = (outcome, WorkerStats::default());
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.running.is_empty()
    }

    pub async fn record_next_end(&mut self) {
        let Some(WorkerEnd { index, result, is_frozen }) = self.ends.recv().await else {
            return;
        };
        let Some(Running { thread, .. }) = self.running.remove(&index) else { return };
        if !is_frozen {
            self.finished.push(thread);
        }
        match result {
            Ok(result) => self.results[index] = result,
            Err(panic) => {
                self.panic = Some(panic);
                self.control.scope.stop.cancel();
            }
        }
    }

    /// Interrupts each worker that should have stopped, and says whether there was any. One try can
    /// miss, so call it until they have ended.
    pub fn interrupt(&mut self) -> bool {
        let (is_stopping, now) = (self.control.scope.stop.is_cancelled(), Instant::now());
        let mut any_is_due = false;
        let mut stuck = Vec::new();
        for (&index, worker) in &mut self.running {
            if !is_stopping && !worker.probe.alarm.is_raised() {
                continue;
            }
            any_is_due = true;
            let settings = worker.runtime.settings();
            let is_cleaning_up = worker.probe.has_guest_ended();
            if settings.has_interrupt_checks() {
                worker.runtime.engine().increment_epoch();
            } else if !is_cleaning_up {
                freeze::try_to_freeze(&worker.thread);
            }
            let patience = if is_cleaning_up { CLEAN_UP_STUCK_AFTER } else { STUCK_AFTER };
            if settings.exits_after_run
                && now - *worker.first_interrupted.get_or_insert(now) > patience
            {
                stuck.push(index);
            }
        }
        stuck.into_iter().for_each(|index| self.leave_behind(index));
        any_is_due
    }

    fn leave_behind(&mut self, index: usize) {
        let Some(Running { probe, .. }) = self.running.remove(&index) else { return };
        let stats = WorkerStats { stopped_while: Some(Activity::Running), ..probe.stats() };
        let mut outcome = Outcome::Cancelled;
        if probe.alarm.is_raised() {
            outcome = Outcome::Trapped("a page of a mapped file could not be read".into());
            self.control.note_failure(&outcome);
            // It still has its place in the team, so the others cannot go on without it.
            self.control.scope.stop.cancel();
        }
        self.results[index] = (outcome, stats);
    }

    /// Passes on a worker's panic, which can only have come from the host or from a hook.
    pub fn join(self) -> (Vec<Outcome>, Vec<WorkerStats>) {
        self.finished.into_iter().for_each(|thread| drop(thread.join()));
        if let Some(panic) = self.panic {
            std::panic::resume_unwind(panic);
        }
        self.results.into_iter().unzip()
    }
}
