//! Collectives: calls that every worker of every node makes together.
//!
//! The workers of a node meet and check that they agree. They then combine their buffers, each doing a
//! share of the work. If there are other nodes, one of them has a [`Remote`] extend the result to those.

mod meeting;
mod plan;
mod reduce;
mod region;
mod round;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

pub(crate) use plan::{Call, Plan};
pub(crate) use reduce::{Element, Operation};
pub(crate) use round::Round;
#[cfg(feature = "mpi")]
pub(crate) use {plan::disagreement, region::Region, round::Part};

use super::Member;
use super::registry::TeamObject;
use crate::base::error::{Error, Result, fail};
use crate::base::text;
use crate::wait;
use meeting::Meeting;
use round::{Arrival, Seat, Step};

/// Up to this many bytes in all, the last worker to arrive does every task, since that takes less time
/// than meeting again. The model checks use a small figure, to reach both ways cheaply.
const DONE_ALONE: usize = if cfg!(test) { 64 } else { 64 << 10 };

/// The other nodes of a job.
pub(crate) trait Remote: Sync {
    /// This node's ranks, and how many the job has.
    fn ranks(&self) -> (Range<u32>, u32);
    /// Agrees on the round with the other nodes, and moves its bytes between them.
    fn extend(&self, name: &str, round: Arc<Round>) -> oneshot::Receiver<Result<()>>;
    /// Adds to the job's counter of that name, and answers with its value before.
    fn add(&self, name: &str, delta: i64) -> oneshot::Receiver<Result<i64>>;
}

/// Waits for a [`Remote`] to answer about the object of this kind and name.
pub(super) async fn answer_of<T>(
    reply: oneshot::Receiver<Result<T>>,
    kind: &str,
    name: &str,
) -> Result<T> {
    let describe = || format!("the other nodes, at {kind} {}", text::word(name));
    match wait::on(describe, reply).await {
        Ok(answer) => answer,
        Err(_) => fail!(Closed, "this node has left the job"),
    }
}

/// One worker's handle to a group.
pub(crate) struct Group {
    shared: Arc<Shared>,
    member: Member,
    remote: Option<&'static dyn Remote>,
    worker: u32,
    pub rank: u32,
    pub size: u32,
}

struct Shared {
    name: String,
    /// Its answer is none if the work is already done.
    start: Meeting<Arrival, Option<Seat>>,
    end_of_step: Meeting<Result<()>, ()>,
}

impl TeamObject for Shared {
    fn halt(&self, error: &Error) {
        self.start.halt(error);
        self.end_of_step.halt(error);
    }
}

impl Group {
    pub fn open(
        member: &Member,
        worker: u32,
        name: &str,
        remote: Option<&'static dyn Remote>,
    ) -> Result<Self> {
        let workers = member.roster().workers();
        let (ours, size) = remote.map_or((0..workers, workers), Remote::ranks);
        if ours.len() != workers as usize {
            fail!(
                InvalidArgument,
                "this node joined the job with {} workers, but its team has {workers}",
                ours.len()
            );
        }
        let shared = member.open(name, "a group".into(), 0, || Shared {
            name: name.into(),
            start: Meeting::new(name, workers),
            end_of_step: Meeting::new(name, workers),
        })?;
        Ok(Self { shared, member: member.clone(), remote, worker, rank: ours.start + worker, size })
    }

    /// Checks a request. `brought` has the length of each piece that this worker brings, and
    /// `expected` the lengths that an all-to-all is to receive.
    pub fn plan(&self, call: Call, brought: &[usize], expected: &[u32]) -> Result<Plan> {
        Plan::new(call, brought, expected, self.rank, self.size)
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    /// Takes part in a collective. `result` has the plan's size. A call that works in place finds this
    /// worker's bytes there, and any other finds them in `pieces`.
    ///
    /// Other threads use both until the future ends or is dropped, so it must never be leaked.
    pub async fn perform(
        &self,
        plan: Result<Plan>,
        pieces: &[&[u8]],
        result: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let part = plan.map(|plan| round::Part {
            plan,
            pieces: pieces.iter().copied().map(region::Region::of).collect(),
            result: region::Region::of_mut(result),
        });
        let arrival = Arrival { rank: self.rank, part, deadline: wait::deadline(timeout) };
        let started = self.shared.start.attend(&self.member, arrival, timeout, |arrivals| {
            let begun = self.begin(Round::new(arrivals));
            move || begun.clone().map(|round| round.map(Seat))
        });
        let Some(seat) = started.await? else { return Ok(()) };

        // Even workers that disagree go to the other nodes, which would otherwise wait for them.
        if seat.0.parts.is_ok() {
            self.share_step(&seat, Step::Collect).await?;
        }
        if let Some(remote) = self.remote {
            let name = &self.shared.name;
            let outcome = match self.worker {
                0 => answer_of(remote.extend(name, seat.0.clone()), "group", name).await,
                _ => Ok(()),
            };
            self.end_step(outcome).await?;
        }
        self.share_step(&seat, Step::Spread).await
    }

    /// The round, unless it is small enough to be finished here and now.
    fn begin(&self, round: Round) -> Result<Option<Arc<Round>>> {
        let is_done = self.remote.is_none()
            && round.with_buffers(|parts| {
                let is_small =
                    parts.iter().map(|part| part.result.length).sum::<usize>() <= DONE_ALONE;
                for step in [Step::Collect, Step::Spread].into_iter().filter(|_| is_small) {
                    #[expect(unsafe_code)]
                    // SAFETY: this thread does each task once, step by step. The other workers cannot
                    // withdraw while their meeting is being concluded.
                    (0..parts.len()).for_each(|index| unsafe { round.work(parts, step, index) });
                }
                is_small
            })?;
        Ok((!is_done).then(|| round.into()))
    }

    async fn share_step(&self, Seat(round): &Seat, step: Step) -> Result<()> {
        #[expect(unsafe_code)]
        // SAFETY: each worker does its own task, and the step before ended with a meeting.
        let done =
            round.with_buffers(|parts| unsafe { round.work(parts, step, self.worker as usize) });
        self.end_step(done).await
    }

    /// Waits for the node's other workers, and fails if any of them has.
    async fn end_step(&self, outcome: Result<()>) -> Result<()> {
        let conclude = |outcomes: Vec<Result<()>>| {
            let outcome = outcomes.into_iter().collect::<Result<()>>();
            move || outcome.clone()
        };
        self.shared.end_of_step.attend(&self.member, outcome, None, conclude).await
    }
}
