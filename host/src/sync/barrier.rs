use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::Member;
use super::object::{Logic, Object, Queue, SPIN_IN_STEP, Step, fail_all};
use super::roster::MemberId;
use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::base::quota::Charge;
use crate::wait::block_on;

/// A native member's handle to a team's barrier.
pub struct Barrier {
    object: Arc<Object<State>>,
    member: Member,
}

struct State {
    parties: u32,
}

struct Arrival {
    member: MemberId,
    brought: Option<(Vec<u8>, Charge)>,
}

struct Crossing {
    leads: bool,
    /// None unless somebody exchanges.
    everyones: Option<Arc<[Vec<u8>]>>,
}

impl Logic for State {
    const KIND: &str = "barrier";
    const SPIN: Duration = SPIN_IN_STEP;
    type Ask = Arrival;
    type Answer = Crossing;

    /// Only an arrival can complete a round.
    fn settle(&mut self, _: &mut Queue<Self>) {}
}

fn check_parties(parties: u32) -> Result<()> {
    if parties == 0 {
        fail!(InvalidArgument, "a barrier needs at least one party");
    }
    Ok(())
}

impl Barrier {
    pub(crate) fn open(member: &Member, name: &str, parties: u32) -> Result<Self> {
        check_parties(parties)?;
        let shape = format!("a barrier of {parties}");
        Ok(Self {
            object: member.open(name, shape, 0, || Object::new(name, State { parties }))?,
            member: member.clone(),
        })
    }

    /// Waits for all parties, and returns true to one of them. A member that times out withdraws.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        block_on(self.wait_async(timeout))
    }

    /// [`wait`](Self::wait), for a tokio task.
    pub async fn wait_async(&self, timeout: Option<Duration>) -> Result<bool> {
        Ok(self.cross(None, timeout).await?.leads)
    }

    /// Brings `bytes` to a round, and returns everyone's: workers in order, then native members.
    pub fn exchange(&self, bytes: Vec<u8>, timeout: Option<Duration>) -> Result<Vec<Vec<u8>>> {
        Ok(block_on(self.share(bytes, timeout))?.to_vec())
    }

    pub(crate) async fn share(
        &self,
        bytes: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<Arc<[Vec<u8>]>> {
        let charge = self.member.charge_messages(bytes.len(), 1)?;
        Ok(self.cross(Some((bytes, charge)), timeout).await?.everyones.unwrap_or_default())
    }

    async fn cross(
        &self,
        brought: Option<(Vec<u8>, Charge)>,
        timeout: Option<Duration>,
    ) -> Result<Crossing> {
        let mut arrival = Arrival { member: self.member.id(), brought };
        let mut sleepers = Vec::new();
        let attempt = |state: &mut State, queue: &mut Queue<State>| {
            if queue.len() + 1 < state.parties as usize {
                return Ok(Step::Wait(arrival));
            }
            let exchanges = arrival.brought.is_some()
                || queue.iter().any(|waiter| waiter.ask.brought.is_some());
            let everyones = exchanges.then(|| {
                let mut all: Vec<_> =
                    queue.iter_mut().map(|waiter| &mut waiter.ask).chain([&mut arrival]).collect();
                all.sort_by_key(|one| one.member);
                all.into_iter()
                    .map(|one| one.brought.take().map(|(bytes, _)| bytes).unwrap_or_default())
                    .collect()
            });
            sleepers.extend(queue.drain(..).filter_map(|waiter| {
                waiter.answer_quietly(Ok(Crossing { leads: false, everyones: everyones.clone() }))
            }));
            Ok(Step::Done(Crossing { leads: true, everyones }))
        };
        let crossing = self.object.wait(&self.member, timeout, attempt).await;
        // Woken under the lock, they would only come back to wait for it.
        sleepers.into_iter().for_each(Waker::wake);
        crossing
    }

    pub(crate) fn reset(&self, parties: u32) -> Result<()> {
        check_parties(parties)?;
        let error = Error::new(ErrorKind::Broken, format!("{} was reset", self.object.describe()));
        self.object.update(|state, queue| {
            state.parties = parties;
            fail_all(queue, &error);
        });
        Ok(())
    }
}
