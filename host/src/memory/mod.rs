//! Reads and maps files into guest memory, for any capability that moves bulk data.

mod fault;
mod file;
mod mapping;

pub(crate) use fault::Alarm;
pub(crate) use file::OpenFile;
pub(crate) use mapping::Mappings;
