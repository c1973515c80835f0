//! What a policy makes reachable, and where that is more than it seems.

mod hazards;
#[cfg(feature = "mpi")]
mod reach;
pub(super) mod summary;
