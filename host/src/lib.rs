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

mod base;
mod bind;
mod capability;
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
mod stdio;
mod sync;
mod team;
mod wait;
mod watch;

pub use {wasmtime, wasmtime_wasi};

pub use base::error::{Error, ErrorKind};
pub use base::status::ExitStatus;
pub use {confine::*, embed::*, gate::*, machine::*, policy::*, runtime::*};
pub use {learn::*, net::*, plugin::*, watch::*};
pub use {stdio::*, sync::*, team::*, wait::*};
