//! A guest's standard streams. No read or write here ever blocks a thread past a cancellation.

mod endpoint;
mod input;
mod lines;
mod output;
mod shared_pipe;
mod turns;
mod wasi;

pub(crate) use endpoint::{Direction, Endpoint};
pub use input::Input;
pub(crate) use lines::WorkerOutput;
pub use output::Output;

/// One worker's three streams, which its children can inherit.
#[derive(Clone)]
pub(crate) struct Stdio {
    pub stdin: Input,
    pub stdout: WorkerOutput,
    pub stderr: WorkerOutput,
}
