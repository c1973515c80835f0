//! A program that is ready to run.

pub(super) mod exports;
pub(super) mod inspect;
mod invocation;
pub(super) mod program;

use std::fmt;
use std::path::Path;

use crate::base::text;
use crate::preview1::PathStyle;
use crate::runtime::engine::Runtime;
use crate::runtime::engine::code::Code;
use crate::runtime::engine::compile::read_wasm;
use crate::runtime::engine::load_error::LoadError;
use program::Program;

/// A compiled component or preview 1 module, ready for any number of runs.
#[derive(Clone)]
pub struct Guest {
    pub(crate) runtime: Runtime,
    pub(crate) code: Code,
    pub(crate) program: Program,
    pub(crate) path_style: PathStyle,
    /// Its `argv[0]`.
    pub(crate) name: String,
}

impl fmt::Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Runtime {
    /// Compiles a command component or a preview 1 module, or fetches it from the cache.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Guest, LoadError> {
        self.load_file(path.as_ref(), None)
    }

    /// [`load`](Self::load) from memory. `name` is the guest's first argument.
    pub fn load_bytes(&self, name: &str, bytes: &[u8]) -> Result<Guest, LoadError> {
        self.link(name, bytes, None)
    }

    /// Loads a guest whose workers call one export in place of `main`, and print its result on their
    /// stdout. The call and the result are in WAVE, as in `count-lines("a.txt")`.
    pub fn load_call(&self, path: impl AsRef<Path>, call: &str) -> Result<Guest, LoadError> {
        self.load_file(path.as_ref(), Some(call))
    }

    /// Compiles a component or a module into the cache, unless it is there, so that loading it
    /// later is quick. It runs nothing.
    ///
    /// It logs a warning first if the file imports something that only an application could provide.
    pub fn precompile(&self, path: impl AsRef<Path>) -> Result<(), LoadError> {
        let wasm = read_wasm(path.as_ref())?;
        if let Some(Err(problem)) = self.imports_of(&wasm)?.as_ref().map(Program::check_imports) {
            let file = text::path(path.as_ref());
            tracing::warn!("warning: {file} cannot run by itself: {problem}");
        }
        self.fill_cache(&wasm)
    }

    fn load_file(&self, path: &Path, call: Option<&str>) -> Result<Guest, LoadError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.link(&name, &read_wasm(path)?, call)
    }

    fn link(&self, name: &str, wasm: &[u8], call: Option<&str>) -> Result<Guest, LoadError> {
        let (runtime, code) = self.fetch_or_compile(wasm, Some(Program::check_imports))?;
        let program = Program::link(&code, call)?;
        let path_style = PathStyle::of(wasm);
        Ok(Guest { runtime, code, program, path_style, name: name.into() })
    }
}
