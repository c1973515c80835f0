//! Loads guests, whose compilation has a process of its own.

use std::path::PathBuf;
use std::thread;

use lockgate::{CancelToken, RunError, Runtime};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tokio::sync::oneshot;

use crate::errors::{LoadError, PolicyError, failure};
use crate::waiting::Waiting;

#[derive(FromPyObject)]
pub enum Code {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

/// The attributes of a Python `Source`.
#[derive(FromPyObject)]
pub struct Source {
    code: Code,
    /// The path of the `lockgate` command.
    compiler: PathBuf,
    max_compile_memory: Option<u64>,
}

/// The name of a guest that was given as bytes.
pub const UNNAMED: &str = "guest.wasm";

impl Source {
    /// Runs `load` on another thread, so that this one can be interrupted. That kills the compiler.
    pub fn load<T: Send + 'static>(
        self,
        waiting: &Waiting,
        load: impl FnOnce(&Runtime, &Code) -> Result<T, lockgate::LoadError> + Send + 'static,
    ) -> PyResult<T> {
        let Self { code, compiler, max_compile_memory } = self;
        let name = match &code {
            Code::Bytes(_) => UNNAMED.into(),
            Code::File(path) => path.display().to_string(),
        };
        let abandoned = CancelToken::new();
        let mut runtime =
            Runtime::builder().compiler_process(compiler).compile_cancel_token(&abandoned);
        if let Some(bytes) = max_compile_memory {
            runtime = runtime.max_compile_memory(bytes);
        }
        let (finished, result) = oneshot::channel();
        let work = move || drop(finished.send(runtime.build().and_then(|it| load(&it, &code))));
        thread::Builder::new().name("lockgate-load".into()).spawn(work).map_err(failure)?;
        let loaded = waiting.finish(result).inspect_err(|_| abandoned.cancel())?;
        loaded.map_err(failure)?.map_err(|error| match error {
            lockgate::LoadError::Refused(cause) => PolicyError::new_err(cause),
            _ => LoadError::new_err(format!("{name}: {error}")),
        })
    }
}

pub fn refusal(error: RunError) -> PyErr {
    match error {
        RunError::Policy(_) | RunError::WritableCache(_) | RunError::WritableCompiler(_) => {
            PolicyError::new_err(error.to_string())
        }
        _ => failure(error),
    }
}
