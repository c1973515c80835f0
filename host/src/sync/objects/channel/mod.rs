//! A bounded queue of messages.

mod parcel;
mod select;
mod state;

use std::sync::Arc;
use std::time::Duration;

use smallvec::smallvec;

pub(crate) use parcel::Batch;

use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::sync::Member;
use crate::sync::core::object::{Object, Queue, fail_all};
use crate::wait::block_on;
use parcel::Parcel;
use state::{Ask, Received, State};

/// A native member's handle to a team's bounded channel.
pub struct Channel {
    object: Arc<Object<State>>,
    member: Member,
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
        let create = || Object::new(name, State::new(capacity, senders));
        Ok(Self { object: member.open(name, shape, 0, create)?, member: member.clone() })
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
        let lengths = smallvec![bytes.len() as u32];
        self.queue(Parcel::new(&self.member, bytes, lengths)?, timeout).await
    }

    /// Queues all of the messages or none, waiting for room.
    pub(crate) async fn send_batch(&self, batch: Batch, timeout: Option<Duration>) -> Result<()> {
        self.queue(Parcel::new(&self.member, batch.bytes, batch.lengths.into())?, timeout).await
    }

    async fn queue(&self, parcel: Parcel, timeout: Option<Duration>) -> Result<()> {
        let attempt = |state: &mut State, queue: &mut Queue<State>| {
            if state.has_ended() || state.finished.contains(&self.member.id()) {
                fail!(Closed, "{} takes no more after `finish`", self.object.describe());
            }
            if parcel.count() > state.capacity {
                let (count, capacity) = (parcel.count(), state.capacity);
                fail!(InvalidArgument, "a batch of {count} can never fit a capacity of {capacity}");
            }
            state.attempt(Ask::Send((parcel.count() > 0).then_some(parcel)), queue)
        };
        self.object.wait(&self.member, timeout, attempt).await.map(drop)
    }

    /// The oldest message, or none once all senders have finished and the channel is drained.
    pub fn receive(&self, timeout: Option<Duration>) -> Result<Option<Vec<u8>>> {
        block_on(self.receive_async(timeout))
    }

    /// [`receive`](Self::receive), for a tokio task. Dropping the future loses no message.
    pub async fn receive_async(&self, timeout: Option<Duration>) -> Result<Option<Vec<u8>>> {
        self.take(1, timeout).await.map(single)
    }

    /// From one to `most` of the oldest messages, or none at the channel's end.
    pub(crate) async fn receive_batch(
        &self,
        most: u32,
        timeout: Option<Duration>,
    ) -> Result<Option<Batch>> {
        if most == 0 {
            fail!(InvalidArgument, "a batch must have room for at least one message");
        }
        let received = self.take(most as usize, timeout).await?;
        Ok((!received.is_empty()).then(|| received.into_iter().collect()))
    }

    async fn take(&self, most: usize, timeout: Option<Duration>) -> Result<Received> {
        let attempt =
            |state: &mut State, queue: &mut _| state.attempt(Ask::Receive { most }, queue);
        self.object.wait(&self.member, timeout, attempt).await
    }

    /// This member will send no more.
    pub fn finish(&self) -> Result<()> {
        self.object.update(|state, _| {
            state.finished.insert(self.member.id());
            state.ring();
            state.check_open()
        })
    }

    /// Discards what is queued, and fails every send and receive with [`ErrorKind::Closed`].
    pub fn close(&self) {
        let error = Error::new(
            ErrorKind::Closed,
            format!("{} closed {}", self.member.id(), self.object.describe()),
        );
        self.object.update(|state, queue| fail_all(queue, state.close(error)));
    }
}

fn single(mut received: Received) -> Option<Vec<u8>> {
    received.pop().map(Parcel::into_bytes)
}
