//! The kinds of team object.

mod barrier;
mod blob;
mod channel;
mod counter;
mod rw_lock;
mod semaphore;
mod wait_group;

pub use barrier::Barrier;
pub use blob::{Blob, BlobWriter};
pub(crate) use channel::Batch;
pub use channel::Channel;
pub use counter::Counter;
pub(crate) use rw_lock::{Mode, RwLock};
pub(crate) use semaphore::Semaphore;
pub(crate) use wait_group::WaitGroup;

use super::Member;
use crate::base::error::Result;

impl Member {
    /// Opens or creates a channel. The settings must be the same wherever it is opened.
    pub fn channel(&self, name: &str, capacity: u32, senders: u32) -> Result<Channel> {
        Channel::open(self, name, capacity, senders)
    }

    /// Opens or creates a barrier. `parties` must be the same wherever it is opened.
    pub fn barrier(&self, name: &str, parties: u32) -> Result<Barrier> {
        Barrier::open(self, name, parties)
    }

    /// Opens or creates a counter.
    pub fn counter(&self, name: &str) -> Result<Counter> {
        Counter::open(self, name)
    }
}
