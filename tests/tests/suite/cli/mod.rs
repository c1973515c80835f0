//! The command.

mod cache;
mod compiling;
mod cpu_info;
mod failures;
mod run;
mod stats;
