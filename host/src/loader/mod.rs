//! Ranges of a file, read or mapped straight into guest memory.

pub(crate) mod binding;
mod fault;
mod lower;
mod mapping;
mod source;

pub(crate) use fault::Alarm;
pub(crate) use mapping::Mappings;
