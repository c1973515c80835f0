//! WASI preview 1, for core modules.
//!
//! wasmtime-wasi's own version would bypass the gate, and the adapter to WASI 0.2 needs memory from
//! the module, which those that manage all of their own cannot give. So this is written directly on
//! the files capability and the guest's standard streams.

mod abi;

mod files;
mod import;
mod link;
mod listing;
mod paths;
mod poll;
mod preopens;
mod process;
mod table;

use std::time::Instant;

pub(crate) use link::link;
pub(crate) use preopens::PathStyle;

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
    /// The guest's variables, each as `NAME=VALUE`.
    env: Vec<String>,
    cancel: CancelToken,
    /// Where its monotonic clock starts.
    epoch: Instant,
    /// The module's memory, which is looked up at the first call.
    memory: Option<wasmtime::Memory>,
}

impl Preview1 {
    pub fn new(
        files: Files,
        policy: &Policy,
        stdio: &Stdio,
        cancel: CancelToken,
        args: &[String],
        style: PathStyle,
    ) -> Self {
        let preopens = preopens::preopens(policy, style, files.may_be_approved());
        Self {
            table: Table::new(stdio, preopens, policy.limits().handles as usize),
            files,
            args: args.into(),
            env: policy.guest_env().map(|(name, value)| format!("{name}={value}")).collect(),
            cancel,
            epoch: Instant::now(),
            memory: None,
        }
    }
}
