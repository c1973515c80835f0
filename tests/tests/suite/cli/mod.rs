//! The command.

mod cache;
mod cpu_info;
mod failures;
mod run;
mod stats;
