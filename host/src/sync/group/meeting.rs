//! A barrier at which each worker brings a value, and the last to arrive answers them all.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::sync::Member;
use crate::sync::object::{Logic, Object, Queue, SPIN_IN_STEP, Step};

pub(super) struct Meeting<Brought: Send + 'static, Answer: Send + 'static>(
    Arc<Object<State<Brought, Answer>>>,
);

struct State<Brought, Answer> {
    parties: usize,
    types: PhantomData<fn(Brought) -> Answer>,
}

impl<Brought: Send + 'static, Answer: Send + 'static> Logic for State<Brought, Answer> {
    const KIND: &str = "group";
    const SPIN: Duration = SPIN_IN_STEP;
    /// None once the last to arrive has taken it.
    type Ask = Option<Brought>;
    type Answer = Answer;

    /// Only an arrival can complete a meeting.
    fn settle(&mut self, _: &mut Queue<Self>) {}
}

impl<Brought: Send + 'static, Answer: Send + 'static> Meeting<Brought, Answer> {
    pub fn new(name: &str, parties: u32) -> Self {
        Self(Object::new(name, State { parties: parties as usize, types: PhantomData }).into())
    }

    pub fn halt(&self, error: &Error) {
        self.0.halt(error);
    }

    /// The last to arrive calls `conclude`, during which nobody can withdraw. What it returns makes
    /// each party's answer.
    pub async fn attend<F: Fn() -> Result<Answer>>(
        &self,
        member: &Member,
        brought: Brought,
        timeout: Option<Duration>,
        conclude: impl FnOnce(Vec<Brought>) -> F,
    ) -> Result<Answer> {
        let mut sleepers = Vec::new();
        let attempt = |state: &mut State<_, _>, queue: &mut Queue<State<_, _>>| {
            if queue.len() + 1 < state.parties {
                return Ok(Step::Wait(Some(brought)));
            }
            let others = queue.iter_mut().filter_map(|waiter| waiter.ask.take());
            let answer = conclude(others.chain([brought]).collect());
            sleepers.extend(queue.drain(..).filter_map(|waiter| waiter.answer_quietly(answer())));
            answer().map(Step::Done)
        };
        let answer = self.0.wait(member, timeout, attempt).await;
        // Woken under the lock, they would only come back to wait for it.
        sleepers.into_iter().for_each(Waker::wake);
        answer
    }
}
