//! The thread that calls MPI: it carries out the workers' requests, one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Sender;

use super::agreement::{Intent, agree};
use super::counters::KEEPER;
use super::transfer::Transfer;
use super::wire::{NAP, Wire};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::text;
use crate::collective::Round;

/// How often an idle node calls MPI. The keeper of the counters looks more often while they are in use.
const IDLE_POLL: Duration = Duration::from_millis(5);
const COUNTERS_IN_USE: Duration = Duration::from_millis(100);

/// The job's exit status if a node gave up a collective, and yet all its workers succeeded.
const GAVE_UP: u8 = 1;
const TIMED_OUT: u8 = 124;

pub(super) enum Request {
    Extend { name: String, round: Arc<Round>, reply: Sender<Result<()>> },
    Add { name: String, delta: i64, reply: Sender<Result<i64>> },
    Finish { status: u8, deadline: Option<Instant>, done: Sender<()> },
}

pub(super) struct Server {
    wire: Wire,
    is_finishing: Arc<AtomicBool>,
    /// Why this node is out of step with the others. MPI cannot take back a call, so that is for good.
    broken: Option<Error>,
}

impl Server {
    pub fn new(wire: Wire, is_finishing: Arc<AtomicBool>) -> Self {
        Self { wire, is_finishing, broken: None }
    }

    pub fn run(mut self, inbox: &Receiver<Request>) {
        let mut last_addition: Option<Instant> = None;
        loop {
            let is_busy = last_addition.is_some_and(|at| at.elapsed() < COUNTERS_IN_USE);
            match inbox.recv_timeout(if is_busy { NAP } else { IDLE_POLL }) {
                Ok(Request::Extend { name, round, reply }) => {
                    let _ = reply.send(self.extend(&name, &round));
                }
                Ok(Request::Add { name, delta, reply }) => {
                    let before = self.add(&name, delta, &reply);
                    let _ = reply.send(before);
                }
                Ok(Request::Finish { status, deadline, done }) => {
                    self.finish(status, deadline);
                    let _ = done.send(());
                    return;
                }
                Err(_) if self.wire.layout.node != KEEPER => self.wire.make_progress(),
                Err(_) => {}
            }
            if self.wire.serve_counters() {
                last_addition = Some(Instant::now());
            }
        }
    }

    fn check_in_step(&self) -> Result<()> {
        let broken = |cause| Error::new(ErrorKind::Broken, format!("the job is ending: {cause}"));
        self.broken.as_ref().map(broken).map_or(Ok(()), Err)
    }

    fn give_up(&mut self, kind: ErrorKind, object: &str, name: &str) -> Error {
        let what = if kind == ErrorKind::TimedOut { "timed out" } else { "was stopped" };
        let (node, name) = (self.wire.layout.node, text::word(name));
        let cause = format!("node {node} {what} waiting for the others at {object} {name}");
        self.broken.insert(Error::new(kind, cause)).clone()
    }

    fn extend(&mut self, name: &str, round: &Round) -> Result<()> {
        self.check_in_step()?;
        let is_stopped = || round.is_left() || self.is_finishing.load(SeqCst);
        let is_over = || is_stopped() || has_passed(round.deadline);
        let intent = match &round.parts {
            Ok(parts) => Intent::Collective { group: name, call: &parts[0].plan.call },
            Err(error) => Intent::Refuse(error),
        };
        if let Some(agreed) = agree(&self.wire, &intent, is_over) {
            agreed?;
            let transfer =
                |parts: &_| Transfer::new(&self.wire, name, round, parts, &is_over).run();
            if let Ok(moved) = round.with_buffers(transfer) {
                return moved;
            }
        }
        let kind = if is_stopped() { ErrorKind::Cancelled } else { ErrorKind::TimedOut };
        Err(self.give_up(kind, "group", name))
    }

    fn add(&mut self, name: &str, delta: i64, reply: &Sender<Result<i64>>) -> Result<i64> {
        self.check_in_step()?;
        let is_stopped = || reply.is_closed() || self.is_finishing.load(SeqCst);
        let before = self.wire.add(name, delta, is_stopped);
        before.ok_or_else(|| self.give_up(ErrorKind::Cancelled, "counter", name))
    }

    /// Until all nodes have finished, this one refuses their collectives and serves their counters.
    fn finish(self, status: u8, deadline: Option<Instant>) {
        if status != 0 && self.wire.layout.nodes() > 1 {
            self.wire.abort(status);
        }
        if let Some(cause) = &self.broken {
            tracing::error!("ending the job: {cause}");
            self.wire.abort(GAVE_UP);
        }
        loop {
            match agree(&self.wire, &Intent::Finish, || has_passed(deadline)) {
                Some(Ok(())) => return,
                Some(Err(_)) => {}
                None => {
                    let node = self.wire.layout.node;
                    tracing::error!("node {node} timed out waiting for the others to finish");
                    self.wire.abort(TIMED_OUT);
                }
            }
        }
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
