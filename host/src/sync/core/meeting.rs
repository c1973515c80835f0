//! A barrier at which each party brings a value, and the last to arrive answers them all.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::object::{Logic, Object, Queue, SPIN_IN_STEP, Step, fail_all};
use super::registry::{Member, TeamObject};
use crate::base::error::{Error, ErrorKind, Result};

/// What one party brings to a meeting.
pub(crate) trait Contribution: Send + 'static {
    /// What messages call the object at which the parties meet.
    const KIND: &str;
    type Answer: Send;
}

/// What all the parties brought, in the order of their arrival.
pub(crate) type Contributions<C> = SmallVec<[C; 4]>;

pub(crate) struct Meeting<C: Contribution>(Arc<Object<State<C>>>);

struct State<C> {
    parties: u32,
    contribution: PhantomData<C>,
}

impl<C: Contribution> Logic for State<C> {
    const KIND: &str = C::KIND;
    const SPIN: Duration = SPIN_IN_STEP;
    /// None once the last to arrive has taken it.
    type Ask = Option<C>;
    type Answer = C::Answer;

    /// Only an arrival can complete a meeting.
    fn settle(&mut self, _: &mut Queue<Self>) {}
}

impl<C: Contribution> TeamObject for Meeting<C> {
    fn halt(&self, error: &Error) {
        self.0.halt(error);
    }
}

impl<C: Contribution> Meeting<C> {
    pub fn new(name: &str, parties: u32) -> Self {
        Self(Object::new(name, State { parties, contribution: PhantomData }).into())
    }

    /// The last to arrive calls `conclude`, during which nobody can withdraw. The function that it
    /// returns makes each party's answer, and is told whether that party was the last.
    pub async fn attend<F: Fn(bool) -> Result<C::Answer>>(
        &self,
        member: &Member,
        brought: C,
        timeout: Option<Duration>,
        conclude: impl FnOnce(Contributions<C>) -> F,
    ) -> Result<C::Answer> {
        let mut sleepers = Vec::new();
        let attempt = |state: &mut State<C>, queue: &mut Queue<State<C>>| {
            if queue.len() + 1 < state.parties as usize {
                return Ok(Step::Wait(Some(brought)));
            }
            let others = queue.iter_mut().filter_map(|waiter| waiter.ask.take());
            let answer = conclude(others.chain([brought]).collect());
            sleepers.extend(queue.drain(..).filter_map(|it| it.answer_quietly(answer(false))));
            answer(true).map(Step::Done)
        };
        let answer = self.0.wait(member, timeout, attempt).await;
        // Woken under the lock, they would only come back to wait for it.
        sleepers.into_iter().for_each(Waker::wake);
        answer
    }

    /// Fails those who are waiting, and starts again with this many parties.
    pub fn reset(&self, parties: u32) {
        let error = Error::new(ErrorKind::Broken, format!("{} was reset", self.0.describe()));
        self.0.update(|state, queue| {
            state.parties = parties;
            fail_all(queue, &error);
        });
    }
}
