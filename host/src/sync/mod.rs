//! Named objects at which the members of a team meet.
//!
//! Each kind is a small state machine behind one lock (`core::object`). Whoever changes the state hands
//! the result straight to the waiters that it satisfies, so a wake-up is never a second attempt.

pub(crate) mod core;
#[cfg(test)]
pub(crate) mod model_tests;
mod objects;

pub use self::core::registry::Member;
pub(crate) use self::core::registry::Registry;
pub use objects::{Barrier, Blob, BlobWriter, Channel, Counter};
pub(crate) use objects::{Batch, Mode, RwLock, Semaphore, WaitGroup};

use crate::base::error::{Result, fail};

/// The most that one message, exchange, `get` or `set` moves: the host copies it whole.
const MAX_MESSAGE: usize = 16 << 20;

fn check_message_size(size: usize) -> Result<()> {
    if size > MAX_MESSAGE {
        fail!(LimitExceeded, "{size} bytes is more than the 16 MiB that one call may move");
    }
    Ok(())
}
