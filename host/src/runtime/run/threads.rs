//! The threads of a run's workers, as their supervisor sees them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::control::Control;
use super::probe::Probe;
use super::report::{Activity, Outcome, WorkerStats};
use super::worker::{Worker, WorkerEnd};
use crate::base::error::{Error, ErrorKind};

/// How long a process that exits after its run waits for a worker that can be neither woken nor
/// parked, because it is in the kernel or in one of Wasmtime's routines.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// The same, for one whose guest has ended and which is cleaning up.
const CLEAN_UP_STUCK_AFTER: Duration = Duration::from_secs(10);

pub(super) struct WorkerThreads {
    control: Arc<Control>,
    running: BTreeMap<usize, Running>,
    /// The threads of the workers that have ended. They are joined last, so that the supervisor never
    /// waits for one while other workers need attention.
    finished: Vec<JoinHandle<()>>,
    /// The workers whose threads will never end, by index.
    left_behind: Vec<(usize, Arc<Probe>)>,
    /// Whether one of those is stuck in the host, where it may hold a lock.
    is_any_stuck: bool,
    results: Vec<(Outcome, WorkerStats)>,
    panic: Option<Box<dyn Any + Send>>,
    sender: UnboundedSender<WorkerEnd>,
    ends: UnboundedReceiver<WorkerEnd>,
}

struct Running {
    thread: JoinHandle<()>,
    may_be_left_behind: bool,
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
            left_behind: Vec::new(),
            is_any_stuck: false,
            results: vec![(Outcome::Cancelled, unstarted); size],
            panic: None,
            sender,
            ends,
        }
    }

    pub fn start(&mut self, worker: Worker) {
        let (index, probe) = (worker.role.index, worker.role.probe.clone());
        let may_be_left_behind = worker.role.group.guest.runtime.settings().exits_after_run;
        let sender = self.sender.clone();
        match thread::Builder::new()
            .name(format!("worker-{index}"))
            .spawn(move || worker.run(&sender))
        {
            Ok(thread) => {
                self.running.insert(
                    index,
                    Running { thread, may_be_left_behind, probe, first_interrupted: None },
                );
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
        let Some(WorkerEnd { index, result }) = self.ends.recv().await else {
            return;
        };
        let Some(Running { thread, .. }) = self.running.remove(&index) else { return };
        self.finished.push(thread);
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
        let mut to_leave = Vec::new();
        for (&index, worker) in &mut self.running {
            let probe = &worker.probe;
            if probe.parking.as_ref().is_some_and(|parking| parking.is_parked()) {
                to_leave.push(index);
            } else if is_stopping || probe.alarm.is_raised() {
                any_is_due = true;
                probe.interrupt();
                let waited = now - *worker.first_interrupted.get_or_insert(now);
                let patience =
                    if probe.has_guest_ended() { CLEAN_UP_STUCK_AFTER } else { STUCK_AFTER };
                if worker.may_be_left_behind && waited > patience {
                    self.is_any_stuck = true;
                    to_leave.push(index);
                }
            }
        }
        to_leave.into_iter().for_each(|index| self.leave_behind(index));
        any_is_due
    }

    fn leave_behind(&mut self, index: usize) {
        let Some(Running { probe, .. }) = self.running.remove(&index) else { return };
        if let Err(change) = probe.alarm.verify_files() {
            let outcome = Outcome::Trapped(change);
            self.control.note_failure(&outcome);
            // It keeps its place in the team, so the others must not wait for it.
            let failure = Error::new(ErrorKind::Broken, format!("worker {index} failed"));
            self.control.scope.team.objects.halt(failure);
            self.results[index].0 = outcome;
        }
        self.left_behind.push((index, probe));
    }

    /// Ends the children of the workers that were left behind, and whatever else remains of any.
    pub fn end_children(&self) {
        let children = self.control.scope.team.resources.children.clone();
        if !self.is_any_stuck {
            return children.end();
        }
        // If this waits for a stuck worker's lock, the watchdog ends them once the process exits.
        let (finished, end) = mpsc::channel();
        let _ = thread::Builder::new().spawn(move || {
            children.end();
            finished.send(())
        });
        let _ = end.recv_timeout(STUCK_AFTER);
    }

    /// Passes on a worker's panic, which can only have come from the host or from a hook.
    pub fn join(mut self) -> (Vec<Outcome>, Vec<WorkerStats>) {
        self.finished.into_iter().for_each(|thread| drop(thread.join()));
        if let Some(panic) = self.panic {
            std::panic::resume_unwind(panic);
        }
        for (index, probe) in self.left_behind {
            let (outcome, stats) = &mut self.results[index];
            let stopped_while = (*outcome == Outcome::Cancelled).then_some(Activity::Running);
            *stats = WorkerStats { stopped_while, ..probe.stats() };
        }
        self.results.into_iter().unzip()
    }
}
