//! The engine and its settings.

mod cache;
pub(super) mod code;
pub(super) mod compile;
pub(super) mod load_error;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use wasmtime::{Config, Engine, WasmBacktraceDetails};

use cache::Cache;
use load_error::LoadError;

use crate::scope::{self, NativeCode};

/// The most that one 32-bit memory can hold.
pub(crate) const MEMORY_CEILING: u64 = 4 << 30;
/// A backtrace loses the frames of the guest's standard library, so more are captured than shown.
const CAPTURED_FRAMES: usize = 64;
/// With bounds checks in the code, a guard region only saves a few of them.
const SMALL_GUARD: u64 = 64 << 10;

type Progress = Arc<dyn Fn(Option<Duration>) + Send + Sync>;

/// Compiles programs for a [`Run`](crate::Run), and plugins. Make one and clone it.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    engine: Engine,
    cache: Option<Cache>,
    settings: RuntimeBuilder,
}

/// Sets up a [`Runtime`].
#[derive(Clone)]
#[must_use]
pub struct RuntimeBuilder {
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) compile_timeout: Option<Duration>,
    pub(crate) compile_progress: Option<Progress>,
    pub(crate) debug: bool,
    pub(crate) memory_reservation: u64,
    pub(crate) exits_after_run: bool,
}

impl Runtime {
    /// A runtime that keeps compiled code in the [default folder](Self::default_cache_dir).
    pub fn new() -> Result<Self, LoadError> {
        Self::builder().build()
    }

    /// A runtime that keeps compiled code in `folder`, or nowhere: see
    /// [`RuntimeBuilder::cache_dir`].
    pub fn with_cache_dir(folder: Option<&Path>) -> Result<Self, LoadError> {
        Self::builder().cache_dir(folder).build()
    }

    /// A builder that starts with the settings of [`new`](Self::new).
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder {
            cache_dir: Self::default_cache_dir(),
            compile_timeout: None,
            compile_progress: None,
            debug: false,
            memory_reservation: MEMORY_CEILING,
            exits_after_run: false,
        }
    }

    /// `$XDG_CACHE_HOME/lockgate`, or else the [standard folder](Self::standard_cache_dir).
    pub fn default_cache_dir() -> Option<PathBuf> {
        scope::default_cache_dir()
    }

    /// `~/.cache/lockgate`. Guests cannot write it even while another folder is in use, because a
    /// later run may execute what it finds there.
    pub fn standard_cache_dir() -> Option<PathBuf> {
        scope::standard_cache_dir()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn settings(&self) -> &RuntimeBuilder {
        &self.0.settings
    }

    /// The places from which this runtime runs native code, and which guests must not write.
    pub(crate) fn native_code(&self) -> impl Iterator<Item = NativeCode> {
        self.settings().cache_dir.clone().map(NativeCode::Cache).into_iter()
    }

    fn cache(&self) -> Option<&Cache> {
        self.0.cache.as_ref()
    }
}

impl RuntimeBuilder {
    /// Keeps compiled code in `folder`, or nowhere.
    ///
    /// Code from there runs unchecked. So a folder that other users can write is not used, and a run
    /// whose grants could write it is refused.
    pub fn cache_dir(mut self, folder: Option<&Path>) -> Self {
        self.cache_dir = folder.and_then(|folder| std::path::absolute(folder).ok());
        self
    }

    /// Gives up on a compilation after this long. The compiler cannot be stopped, so its threads
    /// work on until they finish or the process exits. By default there is no limit.
    pub fn compile_timeout(mut self, timeout: Duration) -> Self {
        self.compile_timeout = Some(timeout);
        self
    }

    /// Calls `report` a few times a second during a compilation, with the time spent so far, and
    /// with `None` when that is over. Loading from the cache does not call it.
    pub fn compile_progress(
        mut self,
        report: impl Fn(Option<Duration>) + Send + Sync + 'static,
    ) -> Self {
        self.compile_progress = Some(Arc::new(report));
        self
    }

    /// Puts files and lines in backtraces, for guests that have debug information, and records the
    /// [stack](crate::WorkerStats::stack) of each worker that is stopped.
    pub fn debug(mut self, debug: bool) -> Self {
        self.debug = debug;
        self
    }

    /// Reserves only this much address space for each memory, which then cannot grow past it.
    ///
    /// The default is 4 GiB. With less, the compiled code must check each access, and is slower.
    pub fn memory_reservation(mut self, bytes: u64) -> Self {
        self.memory_reservation = bytes.min(MEMORY_CEILING);
        self
    }

    /// For a process that exits after its run: compiles guests without the checks that let them be
    /// interrupted, which makes tight loops faster.
    ///
    /// A run still ends promptly. A worker that is computing at that moment is frozen by a SIGURG
    /// handler, which the run installs. Its children are killed and its output is delivered, but its
    /// thread and its memory are never freed. Such a runtime loads no plugins.
    pub fn exits_after_run(mut self, exits: bool) -> Self {
        self.exits_after_run = exits;
        self
    }

    /// Only a guest that was interrupted by a check of its own has a stack to show.
    pub(crate) fn has_interrupt_checks(&self) -> bool {
        !self.exits_after_run || self.debug
    }

    /// Fails only if Wasmtime cannot run on this machine.
    pub fn build(self) -> Result<Runtime, LoadError> {
        let mut config = Config::new();
        config.epoch_interruption(self.has_interrupt_checks());
        // Mapping relies on this, and on the default allocator, which never reuses a memory.
        config.memory_may_move(false);
        config.wasm_backtrace_max_frames(NonZeroUsize::new(CAPTURED_FRAMES));
        if self.debug {
            config.wasm_backtrace_details(WasmBacktraceDetails::Enable);
        }
        if self.memory_reservation < MEMORY_CEILING {
            config.memory_reservation(self.memory_reservation.next_multiple_of(SMALL_GUARD));
            config.memory_guard_size(SMALL_GUARD).memory_reservation_for_growth(0);
        }
        let engine =
            Engine::new(&config).map_err(|error| LoadError::Engine(format!("{error:#}")))?;
        let cache = self.cache_dir.as_deref().and_then(Cache::open);
        Ok(Runtime(Arc::new(Inner { engine, cache, settings: self })))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("cache_dir", &self.settings().cache_dir)
            .finish_non_exhaustive()
    }
}
