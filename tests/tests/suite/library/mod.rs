//! Lockgate inside an application.

mod embedding;
mod plugins;
mod whole_process;
