use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Result, fail};
use crate::sync::Member;
use crate::sync::core::object::{Logic, Object, Queue, Step};

pub(crate) struct Semaphore {
    object: Arc<Object<State>>,
    member: Member,
}

/// While anybody is queued there are no permits, so a newcomer cannot overtake.
struct State {
    permits: u32,
}

impl State {
    fn take(&mut self) -> bool {
        let available = self.permits > 0;
        self.permits -= u32::from(available);
        available
    }
}

impl Logic for State {
    const KIND: &str = "semaphore";
    type Ask = ();
    type Answer = ();

    fn settle(&mut self, queue: &mut Queue<Self>) {
        while let Some(waiter) = queue.pop_front_if(|_| self.take()) {
            waiter.answer(Ok(()));
        }
    }

    fn undo(&mut self, (): ()) {
        self.permits = self.permits.saturating_add(1);
    }
}

impl Semaphore {
    pub fn open(member: &Member, name: &str, permits: u32) -> Result<Self> {
        let shape = format!("a semaphore that starts at {permits}");
        Ok(Self {
            object: member.open(name, shape, 0, || Object::new(name, State { permits }))?,
            member: member.clone(),
        })
    }

    pub fn post(&self, permits: u32) -> Result<()> {
        self.object.update(|state, _| {
            let Some(sum) = state.permits.checked_add(permits) else {
                fail!(OutOfRange, "{} would overflow", self.object.describe());
            };
            state.permits = sum;
            Ok(())
        })
    }

    pub async fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let attempt = |state: &mut State, _: &mut _| {
            Ok(if state.take() { Step::Done(()) } else { Step::Wait(()) })
        };
        self.object.wait(&self.member, timeout, attempt).await
    }

    pub fn try_wait(&self) -> bool {
        self.object.update(|state, _| state.take())
    }
}
