//! System calls and kernel files that the rest of confinement is built from.

pub(super) mod companion;
pub(super) mod identity;
pub(super) mod kernel;
pub(super) mod procfs;
pub(crate) mod raw;
pub(super) mod reap;
pub(super) mod resident;
