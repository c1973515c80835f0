//! Lockgate's own engine, and runs of command components on it.

mod cache;
mod limiter;
mod load;
mod report;
mod run;
mod supervise;
mod worker;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wasmtime::component::Linker;
use wasmtime::{Config, Engine};

pub use load::{Guest, Import, Inspection, LoadError};
pub use report::{Outcome, Report, RunError};
pub use run::Run;

use crate::{Interface, add_to_linker_sync};
use worker::WorkerData;

/// Compiles components for a [`Run`]. Make one and clone it.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    linker: Linker<WorkerData>,
    cache_dir: Option<PathBuf>,
}

impl Runtime {
    /// A runtime that keeps compiled code in the [default folder](Self::default_cache_dir).
    pub fn new() -> Result<Self, LoadError> {
        Self::with_cache_dir(Self::default_cache_dir().as_deref())
    }

    /// A runtime that keeps compiled code in `folder`, or nowhere.
    ///
    /// Code from there runs unchecked. So a folder that other users can write is not used, and a run
    /// whose grants could write it is refused.
    pub fn with_cache_dir(folder: Option<&Path>) -> Result<Self, LoadError> {
        let mut config = Config::new();
        config.epoch_interruption(true).cache(folder.and_then(cache::open));
        // Mapping relies on this, and on the default allocator, which never reuses a memory.
        config.memory_may_move(false);
        let link = || {
            let mut linker = Linker::new(&Engine::new(&config)?);
            // WASI's waits must be async to be cancellable. Lockgate's are so anyway, and since each
            // worker has a thread, they may as well park it.
            wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
            add_to_linker_sync(&mut linker, Interface::ALL)?;
            wasmtime::Result::<_>::Ok(linker)
        };
        let linker = link().map_err(|error| LoadError::Engine(format!("{error:#}")))?;
        Ok(Self(Arc::new(Inner { linker, cache_dir: folder.map(Into::into) })))
    }

    /// `$XDG_CACHE_HOME/lockgate`, or else `~/.cache/lockgate`.
    pub fn default_cache_dir() -> Option<PathBuf> {
        let stated =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(stated.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("lockgate"))
    }

    fn engine(&self) -> &Engine {
        self.0.linker.engine()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("cache_dir", &self.0.cache_dir).finish_non_exhaustive()
    }
}
