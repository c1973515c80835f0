//! Lockgate's own engine, and runs of command components on it.

mod cache;
mod control;
mod imports;
mod limiter;
mod load;
mod plan;
mod report;
mod run;
mod supervise;
mod worker;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wasmtime::{Config, Engine};

pub use load::{Guest, Import, Inspection, LoadError};
pub use report::{Outcome, Report, RunError};
pub use run::Run;

use cache::Cache;

/// Compiles components for a [`Run`]. Make one and clone it.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    engine: Engine,
    cache: Option<Cache>,
    /// Write grants must avoid this folder even while caching is off, because a later run executes
    /// what it finds there.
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
        config.epoch_interruption(true);
        // Mapping relies on this, and on the default allocator, which never reuses a memory.
        config.memory_may_move(false);
        let engine =
            Engine::new(&config).map_err(|error| LoadError::Engine(format!("{error:#}")))?;
        let cache_dir = folder.and_then(|folder| std::path::absolute(folder).ok());
        Ok(Self(Arc::new(Inner {
            engine,
            cache: cache_dir.as_deref().and_then(Cache::open),
            cache_dir,
        })))
    }

    /// `$XDG_CACHE_HOME/lockgate`, or else `~/.cache/lockgate`.
    pub fn default_cache_dir() -> Option<PathBuf> {
        let stated =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(stated.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("lockgate"))
    }

    fn cache_dir(&self) -> Option<&Path> {
        self.0.cache_dir.as_deref()
    }

    fn engine(&self) -> &Engine {
        &self.0.engine
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("cache_dir", &self.cache_dir()).finish_non_exhaustive()
    }
}
