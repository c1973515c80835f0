//! Small things that every layer uses, and that know nothing of guests or policies.

pub(crate) mod error;
pub(crate) mod fd;
pub(crate) mod fork;
pub(crate) mod lock;
pub(crate) mod mounts;
pub(crate) mod printable;
pub(crate) mod quota;
pub(crate) mod status;
pub(crate) mod sys;
pub(crate) mod text;
pub(crate) mod unshared;
pub(crate) mod usage;
pub(crate) mod wording;
pub(crate) mod write_budget;
