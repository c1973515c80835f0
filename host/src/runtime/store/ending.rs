//! What an error from a guest's call means, in words that help.

use bytesize::ByteSize;
use wasmtime::component::ResourceTableError;
use wasmtime::{Engine, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::StoreData;
use super::backtrace;
use super::limiter::Refusal;
use crate::base::text;
use crate::bind::Cancelled;
use crate::runtime::engine::MEMORY_CEILING;

pub(crate) enum Ending {
    Exited(u8),
    /// A timeout or a cancellation interrupted it.
    Stopped,
    Trapped(String),
    /// It trapped after it had been refused memory.
    OutOfMemory(String),
    NotStarted(String),
}

impl Ending {
    pub fn of<T>(
        error: &wasmtime::Error,
        engine: &Engine,
        data: &StoreData<T>,
        has_started: bool,
    ) -> Self {
        if error.is::<Cancelled>() {
            return Self::Stopped;
        }
        if let Some(I32Exit(code)) = error.downcast_ref() {
            // A status has eight bits, and a failure must not become a success by losing the rest.
            return Self::Exited((*code as u8).max((*code != 0).into()));
        }
        let mut cause = cause_of(error, engine, data);
        match error.downcast_ref::<WasmBacktrace>() {
            Some(stack) => cause += &format!("\nguest backtrace:\n{}", backtrace::describe(stack)),
            None if has_started || error.is::<Trap>() => {}
            None => return Self::NotStarted(cause),
        }
        if data.limiter.refusal.is_some() { Self::OutOfMemory(cause) } else { Self::Trapped(cause) }
    }
}

fn cause_of<T>(error: &wasmtime::Error, engine: &Engine, data: &StoreData<T>) -> String {
    let policy = data.lockgate.common.gate.policy();
    let memory_limit = policy.wording().limit("memory");
    let cause = text::escaped(&error.root_cause().to_string());
    // Wasmtime has no types for these two errors.
    if error.chain().any(|step| step.to_string().starts_with("mmap failed to reserve")) {
        return format!(
            "there is not enough address space to reserve {} for its memory (see `ulimit -v` and {memory_limit})",
            ByteSize(engine.get_memory_reservation())
        );
    }
    if cause.contains("fuel allocated for hostcalls") {
        return format!(
            "it passed more to the host in one call than {memory_limit}, or than 128 MiB"
        );
    }
    if let Some(ResourceTableError::Full) = error.downcast_ref() {
        return format!("{cause} (see {})", policy.wording().limit("handles"));
    }
    match data.limiter.refusal {
        Some(Refusal::OverLimit) => format!(
            "{cause} (it had reached its limit of {}: see {memory_limit})",
            ByteSize(policy.limits().memory)
        ),
        Some(Refusal::OverCeiling) => format!(
            "{cause} (it had asked for more than {}, the most that a WebAssembly memory can hold)",
            ByteSize(MEMORY_CEILING)
        ),
        Some(Refusal::ByKernel) => {
            format!("{cause} (the kernel had refused it more memory: see `ulimit -d`)")
        }
        Some(Refusal::OverBudget) | None => cause,
    }
}
