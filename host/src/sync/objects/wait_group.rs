use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Result, fail};
use crate::sync::Member;
use crate::sync::core::object::{Logic, Object, Queue, Step};

pub(crate) struct WaitGroup {
    object: Arc<Object<State>>,
    member: Member,
}

struct State {
    count: i32,
}

impl Logic for State {
    const KIND: &str = "wait-group";
    type Ask = ();
    type Answer = ();

    fn settle(&mut self, queue: &mut Queue<Self>) {
        if self.count == 0 {
            queue.drain(..).for_each(|waiter| waiter.answer(Ok(())));
        }
    }
}

impl WaitGroup {
    pub fn open(member: &Member, name: &str, count: i32) -> Result<Self> {
        let shape = format!("a wait-group that starts at {count}");
        Ok(Self {
            object: member.open(name, shape, 0, || Object::new(name, State { count }))?,
            member: member.clone(),
        })
    }

    pub fn add(&self, delta: i32) -> Result<()> {
        self.object.update(|state, _| {
            let Some(sum) = state.count.checked_add(delta) else {
                fail!(OutOfRange, "{} would overflow", self.object.describe());
            };
            state.count = sum;
            Ok(())
        })
    }

    pub async fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let attempt = |state: &mut State, _: &mut _| {
            Ok(if state.count == 0 { Step::Done(()) } else { Step::Wait(()) })
        };
        self.object.wait(&self.member, timeout, attempt).await
    }

    pub fn count(&self) -> i32 {
        self.object.update(|state, _| state.count)
    }

    pub fn clear(&self) {
        self.object.update(|state, _| state.count = 0);
    }
}
