//! What all kinds of team object share: names, membership, waiting and the detection of deadlocks.

pub(crate) mod meeting;
pub(crate) mod object;
pub(crate) mod prims;
pub(crate) mod registry;
pub(crate) mod roster;
