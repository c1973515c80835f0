//! The work whose cost a file chooses: compiling it, and resolving its types.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};
use wasmparser::{Validator, WasmFeatures};
use wasmtime::{Engine, OutOfMemory};

use super::code::Format;
use super::load_error::LoadError;
use super::outline::{self, Outline};
use super::{Runtime, compiler_process};
use crate::base::text;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Task {
    /// Its result is an image of machine code.
    Compile(Format),
    /// Its result is an [`Outline`], as JSON.
    Outline,
}

/// Why a task failed, in a form that can pass between processes.
#[derive(Serialize, Deserialize)]
pub(super) enum TaskError {
    Invalid(String),
    /// The file is valid WebAssembly, but this engine cannot compile it.
    Unsupported(String),
    /// The file needs an engine with concurrency support.
    Wasi03,
    OutOfMemory,
    NoThread(String),
    OtherVersion,
}

impl From<TaskError> for LoadError {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Invalid(cause) => Self::Invalid(text::escaped(&cause)),
            TaskError::Unsupported(cause) => Self::Unsupported(format!(
                "this file is valid, but it uses something that Lockgate cannot compile, so build it without that: {}",
                text::escaped(&cause)
            )),
            TaskError::Wasi03 => Self::Wasi03,
            TaskError::OutOfMemory => Self::Engine("the compiler ran out of memory".into()),
            TaskError::NoThread(cause) => {
                Self::Engine(format!("cannot start a thread to compile on: {cause}"))
            }
            TaskError::OtherVersion => {
                Self::Engine("the compiler's program is another version of Lockgate".into())
            }
        }
    }
}

impl Task {
    /// Call it on one of a [`CompilerThreads`].
    pub fn run(self, engine: &Engine, wasm: &[u8]) -> Result<Vec<u8>, TaskError> {
        match self {
            Self::Compile(Format::Component)
                if !engine.get_concurrency_support() && outline::needs_concurrency(wasm) =>
            {
                Err(TaskError::Wasi03)
            }
            Self::Compile(format) => format.compile(engine, wasm).map_err(|it| explain(&it, wasm)),
            Self::Outline => {
                let outline = Outline::of(wasm).map_err(|it| TaskError::Invalid(it.to_string()))?;
                Ok(serde_json::to_vec(&outline).expect("strings always serialize"))
            }
        }
    }
}

fn explain(error: &wasmtime::Error, wasm: &[u8]) -> TaskError {
    if error.is::<OutOfMemory>() {
        TaskError::OutOfMemory
    } else if Validator::new_with_features(WasmFeatures::all()).validate_all(wasm).is_ok() {
        TaskError::Unsupported(format!("{error:#}"))
    } else {
        TaskError::Invalid(format!("{error:#}"))
    }
}

/// The tasks for one file, which share a timeout and a display of progress.
pub(super) struct Compilation<'a> {
    pub runtime: &'a Runtime,
    started: Instant,
}

impl<'a> Compilation<'a> {
    pub fn start(runtime: &'a Runtime) -> Self {
        Self { runtime, started: Instant::now() }
    }

    pub fn perform(&self, task: Task, wasm: &[u8]) -> Result<Vec<u8>, LoadError> {
        match &self.runtime.settings().compiler_process {
            Some(program) => compiler_process::perform(self, program, task, wasm),
            None => self.perform_here(task, wasm),
        }
    }

    fn perform_here(&self, task: Task, wasm: &[u8]) -> Result<Vec<u8>, LoadError> {
        let threads = CompilerThreads::start()?;
        let (finished, result) = mpsc::channel();
        let engine = self.runtime.engine().clone();
        // After a timeout, the threads outlive this call and the caller's bytes.
        let wasm = wasm.to_vec();
        threads.pool.spawn(move || drop(finished.send(task.run(&engine, &wasm))));
        let result = self.wait(|patience| match result.recv_timeout(patience) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(TaskError::Invalid("the compiler crashed".into())))
            }
        })?;
        threads.join();
        Ok(result?)
    }

    /// Repeats `attempt` until it has a result or the timeout passes. It is told how long it may block.
    pub fn wait<T>(&self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Result<T, LoadError> {
        let settings = self.runtime.settings();
        let limit = settings.compile_timeout.unwrap_or(Duration::MAX);
        let mut reported = Instant::now();
        while let Some(left) = limit.checked_sub(self.started.elapsed()) {
            if settings.compile_cancel.is_cancelled() {
                return Err(LoadError::Cancelled);
            }
            if let Some(result) = attempt(left.min(PROGRESS_INTERVAL)) {
                return Ok(result);
            }
            if let Some(report) = &settings.compile_progress
                && reported.elapsed() >= PROGRESS_INTERVAL
            {
                reported = Instant::now();
                report(Some(self.started.elapsed()));
            }
        }
        Err(LoadError::CompileTimeout(limit))
    }
}

impl Drop for Compilation<'_> {
    fn drop(&mut self) {
        if let Some(report) = &self.runtime.settings().compile_progress {
            report(None);
        }
    }
}

/// The threads of one compilation. Left to itself, Wasmtime uses Rayon's global pool, which panics
/// if it cannot get its threads and keeps them for ever if it can.
pub(super) struct CompilerThreads {
    pub pool: ThreadPool,
    threads: Vec<JoinHandle<()>>,
}

impl CompilerThreads {
    /// One for each CPU if there can be that many, and otherwise one.
    pub fn start() -> Result<Self, TaskError> {
        Self::with_count(0).or_else(|_| Self::with_count(1))
    }

    fn with_count(count: usize) -> Result<Self, TaskError> {
        let mut threads = Vec::new();
        // With a handler, a panic reaches the waiting thread as a closed channel. Without, Rayon aborts.
        let builder = ThreadPoolBuilder::new().num_threads(count).panic_handler(drop);
        let builder = builder.spawn_handler(|worker| {
            threads.push(
                thread::Builder::new().name("lockgate-compile".into()).spawn(|| worker.run())?,
            );
            Ok(())
        });
        match builder.build() {
            Ok(pool) => Ok(Self { pool, threads }),
            Err(error) => {
                join_all(threads);
                Err(TaskError::NoThread(error.to_string()))
            }
        }
    }

    fn join(self) {
        drop(self.pool);
        join_all(self.threads);
    }
}

fn join_all(threads: Vec<JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| drop(thread.join()));
}
