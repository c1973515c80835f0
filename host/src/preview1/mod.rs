//! WASI preview 1, for core modules.
//!
//! wasmtime-wasi's own version would bypass the gate, and the adapter to WASI 0.2 needs memory from
//! the module, which those that manage all of their own cannot give. So this is written directly on
//! the files capability and the guest's standard streams.

mod abi;
mod call;
mod files;
mod link;
mod listing;
mod paths;
mod poll;
mod process;
mod table;

use std::time::Instant;

pub(crate) use link::link;

use crate::capability::files::Files;
use crate::policy::Policy;
use crate::stdio::Stdio;
use crate::wait::CancelToken;
use table::Table;

/// One module instance's side of preview 1.
pub(crate) struct Preview1 {
    files: Files,
    table: Table,
    args: Vec<String>,
    /// Each as `NAME=VALUE`.
    env: Vec<String>,
    cancel: CancelToken,
    /// Where its monotonic clock starts.
    epoch: Instant,
    /// Looked up at the first call.
    memory: Option<wasmtime::Memory>,
}

impl Preview1 {
    pub fn new(
        files: Files,
        policy: &Policy,
        stdio: &Stdio,
        cancel: CancelToken,
        args: &[String],
    ) -> Self {
        Self {
            table: Table::new(policy, stdio, files.may_be_approved()),
            files,
            args: args.into(),
            env: policy.guest_env().map(|(name, value)| format!("{name}={value}")).collect(),
            cancel,
            epoch: Instant::now(),
            memory: None,
        }
    }
}
