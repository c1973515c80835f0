//! Named objects at which the members of a team meet.
//!
//! Each kind is a small state machine behind one lock (`object`). Whoever changes the state hands
//! the result straight to the waiters that it satisfies, so a wake-up is never a second attempt.

mod barrier;
mod blob;
mod channel;
mod counter;
mod group;
mod job_counter;
#[cfg(test)]
mod model_tests;
mod object;
mod prims;
mod registry;
mod roster;
mod rw_lock;
mod semaphore;
mod wait_group;

pub use barrier::Barrier;
pub use blob::{Blob, BlobWriter};
pub(crate) use channel::Batch;
pub use channel::Channel;
pub use counter::Counter;
pub(crate) use group::*;
pub(crate) use job_counter::JobCounter;
pub use registry::Member;
pub(crate) use registry::Registry;
pub(crate) use rw_lock::{Mode, RwLock};
pub(crate) use semaphore::Semaphore;
pub(crate) use wait_group::WaitGroup;

use crate::base::error::{Result, fail};

/// The most that one message, exchange, `get` or `set` moves: the host copies it whole.
const MAX_MESSAGE: usize = 16 << 20;

fn check_message_size(size: usize) -> Result<()> {
    if size > MAX_MESSAGE {
        fail!(LimitExceeded, "{size} bytes is more than the 16 MiB that one call may move");
    }
    Ok(())
}
