//! Lockgate's own engine, and runs of programs on it.

mod engine;
mod guest;
mod run;
mod store;

pub use engine::load_error::LoadError;
pub use engine::{Runtime, RuntimeBuilder};
pub use guest::Guest;
pub use guest::inspect::{Import, Inspection};
pub use run::Run;
pub use run::report::{Activity, Outcome, Report, WorkerStats};
pub use store::StoreData;

pub(crate) use engine::code::Code;
pub(crate) use engine::compile::read_wasm;
pub(crate) use guest::exports::find_export;
pub(crate) use guest::program::{link_component, linker_for};
pub(crate) use store::ending::Ending;
pub(crate) use store::{GuestStore, StoreSetup};
