//! Lockgate's own engine, and runs of programs on it.

mod backtrace;
mod cache;
mod code;
mod compile;
mod control;
mod crew;
mod crowd;
mod ending;
mod engine;
mod exports;
mod freeze;
mod guest;
mod inspect;
mod invocation;
mod limiter;
mod load_error;
mod plan;
mod probe;
mod program;
mod protect;
mod report;
mod run;
mod store;
mod supervise;
mod worker;

pub use engine::{Runtime, RuntimeBuilder};
pub use guest::Guest;
pub use inspect::{Import, Inspection};
pub use load_error::LoadError;
pub use report::{Activity, Outcome, Report, RunError, WorkerStats};
pub use run::Run;
pub use store::StoreData;

pub(crate) use code::Code;
pub(crate) use compile::read_wasm;
pub(crate) use ending::Ending;
pub(crate) use exports::find_export;
pub(crate) use program::{link_component, linker_for};
pub(crate) use protect::protect_caches;
pub(crate) use store::{Sandbox, SandboxSetup};
