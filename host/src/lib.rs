//! Runs untrusted WebAssembly components on Linux, and gives them what WASI lacks: pipes to confined
//! programs, teams of parallel workers, the CPU's shape, and file loading at native speed. A guest
//! reaches nothing that its [`Policy`] does not grant, and neither does any process that it starts.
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
//! To add the interfaces to a linker of your own, implement [`LockgateView`] and call
//! [`add_to_linker_async`] or [`add_to_linker_sync`].
//!
//! The library never prints: it logs through `tracing`.
#![deny(missing_docs, clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod bind;
mod context;
mod cpu;
mod error;
mod fd;
mod gate;
mod linker;
mod loader;
mod lock;
mod open;
mod pipes;
mod policy;
mod quota;
mod runtime;
mod stdio;
mod sync;
mod sys;
mod team;
mod text;
mod wait;
mod wit;

pub use {wasmtime, wasmtime_wasi};

pub use context::{CtxBuilder, LockgateCtx, LockgateCtxView, LockgateView};
pub use cpu::{ArmId, Cache, CacheKind, Cpu, Machine};
pub use error::{Error, ErrorKind};
pub use gate::{AuditEvent, AuditEventKind, AuditLog, ExitStatus};
pub use linker::{Interface, add_to_linker_async, add_to_linker_sync};
pub use pipes::Confinement;
pub use policy::{
    Decision, Expectation, Grant, Limits, Policy, PolicyBuilder, PolicyError, Request, RunRule,
    Verdict,
};
pub use runtime::{Guest, Import, Inspection, LoadError, Outcome, Report, Run, RunError, Runtime};
pub use stdio::{Input, Output};
pub use sync::{Barrier, Channel, Counter};
pub use team::{Member, Node, Team};
pub use wait::CancelToken;
pub use wit::WIT_FILES;
