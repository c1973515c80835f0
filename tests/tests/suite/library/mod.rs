//! Lockgate inside an application.

mod embedding;
pub mod plugins;
pub mod whole_process;
