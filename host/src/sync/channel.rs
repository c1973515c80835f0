use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Member;
use super::object::{Logic, Object, Queue, Step, fail_all};
use super::roster::MemberId;
use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::base::quota::Charge;
use crate::wait::block_on;

/// An emptied queue keeps this many slots: the quota no longer pays for the rest.
const SLOTS_KEPT: usize = 64;

/// A native member's handle to a team's bounded channel.
pub struct Channel {
    object: Arc<Object<State>>,
    member: Member,
}

type Message = (Vec<u8>, Charge);

/// Senders wait only while it is full and receivers only while it is empty, so they never mix.
struct State {
    messages: VecDeque<Message>,
    capacity: usize,
    senders: usize,
    finished: BTreeSet<MemberId>,
    closed: Option<Error>,
}

impl State {
    fn check_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    fn has_ended(&self) -> bool {
        self.finished.len() >= self.senders
    }

    fn can_serve(&self, sending: bool) -> bool {
        if sending {
            self.messages.len() < self.capacity
        } else {
            !self.messages.is_empty() || self.has_ended()
        }
    }

    /// Queues the message, or with none takes the oldest.
    fn serve(&mut self, sent: Option<Message>) -> Option<Message> {
        if let Some(message) = sent {
            self.messages.push_back(message);
            return None;
        }
        let oldest = self.messages.pop_front();
        if self.messages.capacity() > SLOTS_KEPT.max(4 * self.messages.len()) {
            self.messages.shrink_to(2 * self.messages.len());
        }
        oldest
    }

    fn attempt(&mut self, sent: Option<Message>) -> Result<Step<Self>> {
        self.check_open()?;
        Ok(if self.can_serve(sent.is_some()) {
            Step::Done(self.serve(sent))
        } else {
            Step::Wait(sent)
        })
    }
}

impl Logic for State {
    const KIND: &str = "channel";
    /// The message to send, or none to receive.
    type Ask = Option<Message>;
    type Answer = Option<Message>;

    fn settle(&mut self, queue: &mut Queue<Self>) {
        while let Some(mut waiter) = queue.pop_front_if(|first| self.can_serve(first.ask.is_some()))
        {
            let received = self.serve(waiter.ask.take());
            waiter.answer(Ok(received));
        }
    }

    fn undo(&mut self, received: Option<Message>) {
        if let (Some(message), None) = (received, &self.closed) {
            self.messages.push_front(message);
        }
    }
}

impl Channel {
    pub(crate) fn open(member: &Member, name: &str, capacity: u32, senders: u32) -> Result<Self> {
        if capacity == 0 || senders == 0 {
            fail!(
                InvalidArgument,
                "a channel needs a capacity of at least 1, and at least one sender"
            );
        }
        let shape = format!("a channel of capacity {capacity} for {senders} senders");
        let state = State {
            messages: VecDeque::new(),
            capacity: capacity as usize,
            senders: senders as usize,
            finished: BTreeSet::new(),
            closed: None,
        };
        Ok(Self {
            object: member.open(name, shape, 0, || Object::new(name, state))?,
            member: member.clone(),
        })
    }

    /// Queues a message of at most 16 MiB, waiting for room.
    pub fn send(&self, message: impl Into<Vec<u8>>, timeout: Option<Duration>) -> Result<()> {
        block_on(self.send_async(message, timeout))
    }

    /// [`send`](Self::send), for a tokio task.
    pub async fn send_async(
        &self,
        message: impl Into<Vec<u8>>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let bytes = message.into();
        let charge = self.member.charge_message(bytes.len())?;
        let attempt = |state: &mut State, _: &mut _| {
            if state.has_ended() || state.finished.contains(&self.member.id()) {
                fail!(Closed, "{} takes no more after `finish`", self.object.describe());
            }
            state.attempt(Some((bytes, charge)))
        };
        self.object.wait(&self.member, timeout, attempt).await.map(drop)
    }

    /// The oldest message, or none once all senders have finished and the channel is drained.
    pub fn receive(&self, timeout: Option<Duration>) -> Result<Option<Vec<u8>>> {
        block_on(self.receive_async(timeout))
    }

    /// [`receive`](Self::receive), for a tokio task. Dropping the future loses no message.
    pub async fn receive_async(&self, timeout: Option<Duration>) -> Result<Option<Vec<u8>>> {
        let message =
            self.object.wait(&self.member, timeout, |state, _| state.attempt(None)).await?;
        Ok(message.map(|(bytes, _)| bytes))
    }

    /// This member will send no more.
    pub fn finish(&self) -> Result<()> {
        self.object.update(|state, _| {
            state.finished.insert(self.member.id());
            state.check_open()
        })
    }

    /// Discards what is queued, and fails every send and receive with [`ErrorKind::Closed`].
    pub fn close(&self) {
        let error = Error::new(
            ErrorKind::Closed,
            format!("{} closed {}", self.member.id(), self.object.describe()),
        );
        self.object.update(|state, queue| {
            state.messages = VecDeque::new();
            fail_all(queue, state.closed.get_or_insert(error));
        });
    }
}
