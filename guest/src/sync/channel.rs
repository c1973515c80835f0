use std::time::Duration;

use crate::bindings::sync;
use crate::{Pieces, Result, nanoseconds};

/// The most that one call may move.
const MAX_BATCH: usize = 16 << 20;

/// A bounded queue of messages, each of which goes to exactly one receiver.
#[derive(Debug)]
pub struct Channel {
    channel: sync::Channel,
    capacity: u32,
}

impl Channel {
    /// A channel that queues up to `capacity` messages, and ends once `senders` members have called
    /// [`finish`](Self::finish).
    pub fn open(name: &str, capacity: u32, senders: u32) -> Result<Self> {
        Ok(Self { channel: sync::Channel::open(name, capacity, senders)?, capacity })
    }

    /// Queues a message of at most 16 MiB, waiting for room.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        Ok(self.channel.send(message, None)?)
    }

    /// [`send`](Self::send), waiting at most `timeout`.
    pub fn send_timeout(&self, message: &[u8], timeout: Duration) -> Result<()> {
        Ok(self.channel.send(message, Some(nanoseconds(timeout)))?)
    }

    /// Queues the messages in order, in as few calls to the host as the channel's capacity allows.
    /// Receivers can take them singly or in batches of any size.
    pub fn send_batch(&self, messages: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut rest = messages;
        while !rest.is_empty() {
            let mut size = 0;
            let fitting = rest.iter().take(self.capacity as usize).take_while(|message| {
                size += message.as_ref().len();
                size <= MAX_BATCH
            });
            let batch;
            (batch, rest) = rest.split_at(fitting.count().max(1));
            self.send_together(batch, None)?;
        }
        Ok(())
    }

    /// Queues all of the messages, or none if `timeout` passes first. So they must fit the channel's
    /// capacity, and 16 MiB.
    pub fn send_batch_timeout(
        &self,
        messages: &[impl AsRef<[u8]>],
        timeout: Duration,
    ) -> Result<()> {
        self.send_together(messages, Some(nanoseconds(timeout)))
    }

    fn send_together(&self, messages: &[impl AsRef<[u8]>], timeout: Option<u64>) -> Result<()> {
        let lengths: Vec<u32> = messages.iter().map(|it| it.as_ref().len() as u32).collect();
        let mut bytes = Vec::with_capacity(lengths.iter().sum::<u32>() as usize);
        messages.iter().for_each(|message| bytes.extend_from_slice(message.as_ref()));
        Ok(self.channel.send_batch(&bytes, &lengths, timeout)?)
    }

    /// The oldest message, or none once the channel is drained and has ended.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.channel.receive(None)?)
    }

    /// [`receive`](Self::receive), waiting at most `timeout`.
    pub fn receive_timeout(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.channel.receive(Some(nanoseconds(timeout)))?)
    }

    /// From one to `most` of the oldest messages, or none once the channel is drained and has ended.
    /// It waits only for the first.
    pub fn receive_batch(&self, most: u32) -> Result<Option<Pieces<u8>>> {
        self.receive_together(most, None)
    }

    /// [`receive_batch`](Self::receive_batch), waiting at most `timeout`.
    pub fn receive_batch_timeout(
        &self,
        most: u32,
        timeout: Duration,
    ) -> Result<Option<Pieces<u8>>> {
        self.receive_together(most, Some(nanoseconds(timeout)))
    }

    fn receive_together(&self, most: u32, timeout: Option<u64>) -> Result<Option<Pieces<u8>>> {
        let batch = self.channel.receive_batch(most, timeout)?;
        Ok(batch.map(|(bytes, lengths)| Pieces::new(bytes, lengths)))
    }

    /// Waits on up to 256 channels at once, and receives from the first in the list that can answer.
    /// It returns that channel's index, with its message or with none if it has ended. Leave a channel
    /// that has ended out of later calls.
    pub fn select(channels: &[&Self]) -> Result<(usize, Option<Vec<u8>>)> {
        Self::receive_any(channels, None)
    }

    /// [`select`](Self::select), waiting at most `timeout`.
    pub fn select_timeout(
        channels: &[&Self],
        timeout: Duration,
    ) -> Result<(usize, Option<Vec<u8>>)> {
        Self::receive_any(channels, Some(nanoseconds(timeout)))
    }

    fn receive_any(channels: &[&Self], timeout: Option<u64>) -> Result<(usize, Option<Vec<u8>>)> {
        let handles: Vec<_> = channels.iter().map(|it| &it.channel).collect();
        let (index, message) = sync::Channel::select(&handles, timeout)?;
        Ok((index as usize, message))
    }

    /// This worker will send no more.
    pub fn finish(&self) -> Result<()> {
        Ok(self.channel.finish()?)
    }

    /// Discards what is queued, and fails every send and receive with `closed`.
    pub fn close(&self) -> Result<()> {
        Ok(self.channel.close()?)
    }
}
