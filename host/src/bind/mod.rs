//! Turns plain Rust functions into component imports.
//!
//! The interfaces are bound by hand rather than with `bindgen!`: one `async fn` then serves both
//! kinds of linker, and a function can write its result straight into guest memory.

mod binder;
mod fill;
mod handles;
mod lent;
mod lower;
#[cfg(feature = "wasi3")]
mod streams;
mod task;
mod types;
mod view;

use std::time::Duration;

use wasmtime::component::{Resource, ResourceTableError};

pub(crate) use binder::{Binder, WASI_VERSION};
pub(crate) use fill::{Fill, FillWithin, Filled};
pub(crate) use handles::Handles;
pub(crate) use lent::Lent;
pub(crate) use lower::{FillList, FilledList};
#[cfg(feature = "wasi3")]
pub(crate) use streams::{Allowance, ByteSink, ByteSource, Outcome, Reporter};
pub(crate) use task::{Task, result_now};
pub(crate) use types::link as link_types;
pub(crate) use view::{Common, Has, Setup, View};

use crate::base::error::Error;

/// Why a host function did not succeed. `?` on an [`Error`] hands it to the guest.
pub(crate) enum Fault {
    Error(Error),
    Trap(wasmtime::Error),
}

pub(crate) type Reply<T> = Result<T, Fault>;

/// A WIT `result<T, error>`.
pub(crate) type WitResult<T> = Result<T, Resource<Error>>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ResourceTableError> for Fault {
    fn from(error: ResourceTableError) -> Self {
        Self::Trap(error.into())
    }
}

/// A WIT `option<duration>`.
pub(crate) type Timeout = Option<u64>;

pub(crate) fn duration(timeout: Timeout) -> Option<Duration> {
    timeout.map(Duration::from_nanos)
}

/// How a call that has to wait does so.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiting {
    ParkThread,
    Yield,
}

/// An interface of WASI 0.3, under the version that wasmtime-wasi gives it. It serves every 0.3 import.
#[cfg(feature = "wasi3")]
pub(crate) fn wasi3_interface<'a, T>(
    linker: &'a mut wasmtime::component::Linker<T>,
    name: &str,
) -> wasmtime::Result<wasmtime::component::LinkerInstance<'a, T>> {
    linker.instance(&format!("{name}@0.3.0"))
}

/// The trap that ends a cancelled guest.
#[derive(Debug)]
pub(crate) struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the guest was cancelled")
    }
}

impl std::error::Error for Cancelled {}

pub(crate) fn cancelled() -> wasmtime::Error {
    wasmtime::Error::new(Cancelled)
}
