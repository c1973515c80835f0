//! From a file to compiled code.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Runtime;
use super::cache::Entry;
use super::code::{Code, Format, MAGIC};
use super::compiler::{Compilation, Task};
use super::load_error::LoadError;
use super::outline::{Outline, up_to_last_import};

const MAX_FILE: u64 = 1 << 30;
/// Enough of a file that is not WebAssembly to tell what it is instead.
const HEAD: u64 = 256;

/// A file that is known to be WebAssembly.
struct Source<'a> {
    wasm: &'a [u8],
    format: Format,
    hash: OnceCell<blake3::Hash>,
}

impl<'a> Source<'a> {
    fn new(wasm: &'a [u8]) -> Result<Self, LoadError> {
        Ok(Self { wasm, format: Format::of(wasm)?, hash: OnceCell::new() })
    }
}

impl Runtime {
    /// Compiles `wasm` into the cache, unless it is there.
    pub(crate) fn fill_cache(&self, wasm: &[u8]) -> Result<(), LoadError> {
        let source = Source::new(wasm)?;
        if self.fetch(&source)?.is_some() {
            return Ok(());
        }
        let no_cache = || LoadError::NotCached(io::Error::other("there is no usable cache folder"));
        self.on_fitting_engine(|runtime| {
            let entry = runtime.entry(&source).ok_or_else(no_cache)?;
            let image = Compilation::start(runtime).perform(Task::Compile(source.format), wasm)?;
            entry.store(&image).map(drop).map_err(LoadError::NotCached)
        })
    }

    /// The code, and the runtime whose engine runs it, which need not be this one.
    ///
    /// Before it compiles anything costly, `check_imports` sees the [imports alone](Self::imports_of).
    pub(crate) fn fetch_or_compile(
        &self,
        wasm: &[u8],
        check_imports: Option<CheckImports>,
    ) -> Result<(Self, Code), LoadError> {
        let source = Source::new(wasm)?;
        if let Some(cached) = self.fetch(&source)? {
            return Ok(cached);
        }
        self.on_fitting_engine(|it| Ok((it.clone(), it.compile(&source, check_imports)?)))
    }

    /// A stand-in for `wasm` that has its imports and none of its functions, so that a linker can
    /// judge it at once. None if there is nothing to judge.
    pub(crate) fn imports_of(&self, wasm: &[u8]) -> Result<Option<Code>, LoadError> {
        self.on_fitting_engine(|it| it.compile_imports(&Compilation::start(it), wasm))
    }

    /// Only a compiler may look at a file's types, so it is the compiler that asks for the other engine.
    fn on_fitting_engine<R>(
        &self,
        attempt: impl Fn(&Self) -> Result<R, LoadError>,
    ) -> Result<R, LoadError> {
        match attempt(self) {
            Err(LoadError::Wasi03) => attempt(self.concurrent()?.ok_or(LoadError::Wasi03)?),
            result => result,
        }
    }

    fn entry(&self, source: &Source<'_>) -> Option<Entry<'_>> {
        let cache = self.cache()?;
        // Every start hashes the whole file, and many CPUs have no instructions for SHA-256.
        let hash = source.hash.get_or_init(|| blake3::hash(source.wasm));
        Some(cache.entry(self.engine(), source.format, *hash))
    }

    fn fetch(&self, source: &Source<'_>) -> Result<Option<(Self, Code)>, LoadError> {
        let fetch = |it: &Self| it.entry(source)?.fetch().map(|code| (it.clone(), code));
        match fetch(self) {
            None if source.format == Format::Component => Ok(self.concurrent()?.and_then(fetch)),
            cached => Ok(cached),
        }
    }

    fn compile(
        &self,
        source: &Source<'_>,
        check_imports: Option<CheckImports>,
    ) -> Result<Code, LoadError> {
        let compilation = Compilation::start(self);
        if let Some(check) = check_imports {
            self.compile_imports(&compilation, source.wasm)?.as_ref().map_or(Ok(()), check)?;
        }
        let image = compilation.perform(Task::Compile(source.format), source.wasm)?;
        drop(compilation);
        if let Some((cache, entry)) = self.cache().zip(self.entry(source)) {
            match entry.store(&image) {
                Ok(code) => return Ok(code),
                Err(error) => cache.warn(&error),
            }
        }
        self.load_image(source.format, &image)
    }

    pub(crate) fn outline_of(&self, wasm: &[u8]) -> Result<Outline, LoadError> {
        Format::of(wasm)?;
        let json = Compilation::start(self).perform(Task::Outline, wasm)?;
        serde_json::from_slice(&json).map_err(|error| LoadError::Engine(error.to_string()))
    }

    fn compile_imports(
        &self,
        compilation: &Compilation<'_>,
        wasm: &[u8],
    ) -> Result<Option<Code>, LoadError> {
        let format = Format::of(wasm)?;
        let Some(start) = up_to_last_import(wasm) else { return Ok(None) };
        self.load_image(format, &compilation.perform(Task::Compile(format), start)?).map(Some)
    }

    pub(super) fn load_image(&self, format: Format, image: &[u8]) -> Result<Code, LoadError> {
        #[expect(unsafe_code)]
        // SAFETY: each caller has just had the image compiled, or has serialized compiled code.
        let code = unsafe { format.load(self.engine(), image) };
        code.map_err(|error| LoadError::Engine(format!("{error:#}")))
    }
}

type CheckImports = fn(&Code) -> Result<(), LoadError>;

/// Reads no further than it must to see that a file is too large, or is not WebAssembly.
pub(crate) fn read_wasm(path: &Path) -> Result<Vec<u8>, LoadError> {
    let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 GiB");
    let read_all = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > MAX_FILE {
            return Err(too_large());
        }
        // A pipe states no size.
        let mut file = file.take(MAX_FILE + 1);
        let mut bytes = Vec::new();
        file.by_ref().take(HEAD).read_to_end(&mut bytes)?;
        if bytes.starts_with(MAGIC) {
            bytes.try_reserve(size as usize)?;
            file.read_to_end(&mut bytes)?;
        }
        if file.limit() == 0 { Err(too_large()) } else { Ok(bytes) }
    };
    read_all().map_err(LoadError::Read)
}
