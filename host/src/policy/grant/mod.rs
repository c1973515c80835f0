//! What a spec was found to name: descriptors, programs and the system's own paths, all held open.

pub(super) mod cgroup;
pub(super) mod descriptor;
pub(super) mod pattern;
pub(super) mod resolve;
pub(super) mod rule;
pub(super) mod search;
pub(super) mod system;
mod widen;
