//! Runs untrusted WebAssembly components on Linux, and gives them what WASI lacks: pipes to confined
//! programs, teams of parallel workers, the CPU's shape, and file loading at native speed. A guest
//! reaches nothing that its [`Policy`] does not grant. Neither does any process that it starts, apart
//! from the system's own programs and public settings.
//!
//! ```no_run
//! use lockgate::{Output, Policy, Run, Runtime};
//!
//! let guest = Runtime::new()?.load("wordfreq.wasm")?;
//! let policy = Policy::builder().read("books").build()?;
//! let stdout = Output::capture(1 << 20);
//! let report = Run::new(&guest, &policy).workers(4).args(["books/a.txt"]).stdout(&stdout).run()?;
//! assert!(report.success());
//! println!("{}", String::from_utf8(stdout.take())?);
//! # anyhow::Ok(())
//! ```
//!
//! For a component that stays loaded and is called many times, see [`Plugin`]. To record what a guest
//! touches, see [`Trace`].
//!
//! To answer HTTP requests with a component, see the module `serve`.
//!
//! To add the interfaces to a linker of your own, implement [`LockgateView`] and call
//! [`linker::add_all_async`] or [`linker::add_all_sync`].
//!
//! The library never prints: it logs through `tracing`.
// Several modules have parts that only `serve` uses.
#![cfg_attr(not(feature = "http"), allow(dead_code, unused_imports))]
#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod base;
mod bind;
mod capability;
mod children;
mod collective;
mod confine;
mod embed;
mod gate;
mod learn;
mod machine;
mod memory;
mod net;
mod plugin;
mod policy;
mod preview1;
mod process;
mod runtime;
pub mod sandbox;
mod scope;
#[cfg(feature = "http")]
pub mod serve;
mod stdio;
mod sync;
mod team;
mod wait;
mod watch;

pub use {wasmtime, wasmtime_wasi};

pub use base::error::{Error, ErrorKind};
pub use base::status::ExitStatus;
#[doc(hidden)]
pub use children::JobControl;
pub use collective::{MpiJob, Node};
pub use confine::{ChildTrial, Confinement};
pub use embed::linker;
pub use embed::{
    CtxBuilder, Interface, LockgateCtx, LockgateCtxView, LockgateView, WIT_FILES,
    add_files_to_linker_async, add_files_to_linker_sync, add_network_to_linker,
    add_to_linker_async, add_to_linker_sync,
};
pub use gate::{Approval, AuditEvent, AuditEventKind, AuditLog, Child};
pub use learn::{PolicyDraft, Trace};
pub use machine::{ArmId, Cache, CacheKind, Cpu, Machine};
pub use plugin::{CallError, Plugin, PluginBuilder, PluginCall, PluginPool, PooledPlugin};
pub use policy::{
    Decision, Expectation, Grant, Limits, Policy, PolicyBuilder, PolicyError, PrivateView, Request,
    RunRule, Verdict,
};
pub use process::{ChildrenStats, TotalLimit};
pub use runtime::{
    Activity, Guest, Import, Inspection, LoadError, Outcome, Report, Run, Runtime, RuntimeBuilder,
    StoreData, WorkerStats,
};
pub use sandbox::Sandbox;
pub use scope::RunError;
pub use stdio::{Input, Output};
pub use sync::{Barrier, Blob, BlobWriter, Channel, Counter, Member};
pub use team::Team;
pub use wait::CancelToken;

/// For threads that have no executor: runs the `_async` methods beside waits of your own.
pub mod blocking {
    pub use crate::wait::{block_on, until as sleep_until};
}

/// Network grants that take more than a host and a port.
pub mod network {
    pub use crate::policy::HttpRule;
}
