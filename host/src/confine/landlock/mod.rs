//! The files that a jail's processes may reach.

mod area;
mod reach;

pub(crate) use area::Standing;
pub(super) use area::{Area, Basis, covers};
pub(super) use reach::Reach;
