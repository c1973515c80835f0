//! Collectives: calls that every worker of every node makes together.
//!
//! The workers of a node meet and check that they agree. They then combine their buffers, each doing a
//! share of the work. If there are other nodes, one of them has a [`Remote`] extend the result to those.

mod plan;
mod reduce;
mod region;
mod round;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

pub(crate) use plan::{Collective, Plan};
pub(crate) use reduce::{Element, Operation};
pub(crate) use round::Round;
#[cfg(feature = "mpi")]
pub(crate) use {plan::disagreement, region::Region, round::Part};

use crate::base::error::{Error, Result, fail};
use crate::base::text;
use crate::sync::Member;
use crate::sync::core::meeting::{Contribution, Contributions, Meeting};
use crate::sync::core::registry::TeamObject;
use crate::wait;
use round::{Arrival, BufferLoan, Step};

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
    meetings: Arc<Meetings>,
    member: Member,
    remote: Option<&'static dyn Remote>,
    worker: u32,
    pub rank: u32,
    pub size: u32,
}

/// Where the workers of this node meet during a group's collectives.
struct Meetings {
    name: String,
    start: Meeting<Arrival>,
    end_of_step: Meeting<StepResult>,
}

impl Contribution for Arrival {
    const KIND: &str = "group";
    /// None if the last worker to arrive has done all the work.
    type Answer = Option<BufferLoan>;
}

struct StepResult(Result<()>);

impl Contribution for StepResult {
    const KIND: &str = "group";
    type Answer = ();
}

impl TeamObject for Meetings {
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
        let meetings = member.open(name, "a group".into(), 0, || Meetings {
            name: name.into(),
            start: Meeting::new(name, workers),
            end_of_step: Meeting::new(name, workers),
        })?;
        Ok(Self {
            meetings,
            member: member.clone(),
            remote,
            worker,
            rank: ours.start + worker,
            size,
        })
    }

    /// Checks a request. `brought` has the length of each piece that this worker brings, and
    /// `expected` the lengths that an all-to-all is to receive.
    pub fn plan(&self, call: Collective, brought: &[usize], expected: &[u32]) -> Result<Plan> {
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
        let started = self.meetings.start.attend(&self.member, arrival, timeout, |arrivals| {
            let begun = self.begin(Round::new(arrivals.into_vec()));
            move |_| begun.clone().map(|round| round.map(BufferLoan))
        });
        let Some(loan) = started.await? else { return Ok(()) };

        // Even workers that disagree go to the other nodes, which would otherwise wait for them.
        if loan.0.parts.is_ok() {
            self.share_step(&loan, Step::Collect).await?;
        }
        if let Some(remote) = self.remote {
            let name = &self.meetings.name;
            let outcome = match self.worker {
                0 => answer_of(remote.extend(name, loan.0.clone()), "group", name).await,
                _ => Ok(()),
            };
            self.end_step(outcome).await?;
        }
        self.share_step(&loan, Step::Spread).await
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

    async fn share_step(&self, BufferLoan(round): &BufferLoan, step: Step) -> Result<()> {
        #[expect(unsafe_code)]
        // SAFETY: each worker does its own task, and the step before ended with a meeting.
        let done =
            round.with_buffers(|parts| unsafe { round.work(parts, step, self.worker as usize) });
        self.end_step(done).await
    }

    /// Waits for the node's other workers, and fails if any of them has.
    async fn end_step(&self, outcome: Result<()>) -> Result<()> {
        let conclude = |outcomes: Contributions<StepResult>| {
            let outcome = outcomes.into_iter().try_for_each(|StepResult(outcome)| outcome);
            move |_| outcome.clone()
        };
        self.meetings.end_of_step.attend(&self.member, StepResult(outcome), None, conclude).await
    }
}
