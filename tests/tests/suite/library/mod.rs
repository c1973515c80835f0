//! Lockgate inside an application.

mod embedding;
mod plugins;
pub mod whole_process;
