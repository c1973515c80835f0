//! Messages that were sent together stay in one allocation, which receivers take in parts.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::error::{Result, fail};
use crate::base::quota::Charge;
use crate::sync::Member;

/// Messages laid end to end.
#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    pub lengths: Vec<u32>,
}

struct Sent {
    bytes: Vec<u8>,
    lengths: SmallVec<[u32; 2]>,
    _charge: Charge,
}

/// Consecutive messages of one send.
pub(super) struct Parcel {
    sent: Arc<Sent>,
    messages: Range<usize>,
    bytes: Range<usize>,
}

impl Parcel {
    pub fn new(member: &Member, bytes: Vec<u8>, lengths: SmallVec<[u32; 2]>) -> Result<Self> {
        let charge = member.charge_messages(bytes.len(), lengths.len())?;
        let total: u64 = lengths.iter().copied().map(u64::from).sum();
        if total != bytes.len() as u64 {
            fail!(InvalidArgument, "a batch of {} bytes has lengths of {total}", bytes.len());
        }
        Ok(Self {
            messages: 0..lengths.len(),
            bytes: 0..bytes.len(),
            sent: Arc::new(Sent { bytes, lengths, _charge: charge }),
        })
    }

    pub fn count(&self) -> usize {
        self.messages.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn lengths(&self) -> &[u32] {
        &self.sent.lengths[self.messages.clone()]
    }

    /// Takes the first `count` messages off it.
    pub fn split_off_front(&mut self, count: usize) -> Self {
        let size: usize = self.lengths()[..count].iter().map(|&length| length as usize).sum();
        let (messages, bytes) = (self.messages.start, self.bytes.start);
        self.messages.start += count;
        self.bytes.start += size;
        Self {
            sent: self.sent.clone(),
            messages: messages..self.messages.start,
            bytes: bytes..self.bytes.start,
        }
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        match Arc::get_mut(&mut self.sent) {
            Some(sent) if sent.bytes.len() == self.bytes.len() => std::mem::take(&mut sent.bytes),
            _ => self.sent.bytes[self.bytes].to_vec(),
        }
    }
}

impl FromIterator<Parcel> for Batch {
    fn from_iter<I: IntoIterator<Item = Parcel>>(parcels: I) -> Self {
        let mut batch = Self::default();
        for parcel in parcels {
            batch.lengths.extend_from_slice(parcel.lengths());
            if batch.bytes.is_empty() {
                batch.bytes = parcel.into_bytes();
            } else {
                batch.bytes.extend_from_slice(&parcel.sent.bytes[parcel.bytes]);
            }
        }
        batch
    }
}
