//! From a file to compiled code.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::Runtime;
use super::code::{Code, Format, MAGIC};
use super::load_error::LoadError;

const MAX_FILE: u64 = 1 << 30;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

impl Runtime {
    /// Compiles a component or a module into the cache, unless it is there, so that loading it
    /// later is quick. It runs nothing.
    pub fn precompile(&self, path: impl AsRef<Path>) -> Result<(), LoadError> {
        let wasm = read_wasm(path.as_ref())?;
        let format = Format::of(&wasm).ok_or(LoadError::NotWasm)?;
        let no_cache = || LoadError::NotCached(io::Error::other("there is no usable cache folder"));
        let entry = self.cache().ok_or_else(no_cache)?.entry(self.engine(), format, &wasm);
        if entry.fetch().is_none() {
            entry.store(&self.compile(format, &wasm)?).map_err(LoadError::NotCached)?;
        }
        Ok(())
    }

    pub(crate) fn fetch_or_compile(&self, wasm: &[u8]) -> Result<Code, LoadError> {
        let format = Format::of(wasm).ok_or(LoadError::NotWasm)?;
        let cached = self.cache().map(|cache| (cache, cache.entry(self.engine(), format, wasm)));
        if let Some(code) = cached.as_ref().and_then(|(_, entry)| entry.fetch()) {
            return Ok(code);
        }
        let image = self.compile(format, wasm)?;
        if let Some((cache, entry)) = cached {
            match entry.store(&image) {
                Ok(code) => return Ok(code),
                Err(error) => cache.warn(&error),
            }
        }
        #[expect(unsafe_code)]
        // SAFETY: the image has just been compiled.
        let code = unsafe { format.load(self.engine(), &image) };
        code.map_err(|error| LoadError::Engine(format!("{error:#}")))
    }

    fn compile(&self, format: Format, wasm: &[u8]) -> Result<Vec<u8>, LoadError> {
        let compilers = Compilers::start(0).or_else(|_| Compilers::start(1))?;
        let (finished, result) = mpsc::channel();
        let (engine, own_copy) = (self.engine().clone(), wasm.to_vec());
        compilers.pool.spawn(move || drop(finished.send(format.compile(&engine, &own_copy))));
        let result = self.wait_for(&result);
        if let Some(report) = &self.settings().compile_progress {
            report(None);
        }
        let image = result?;
        compilers.join();
        image.map_err(|error| {
            // Its async types do not validate here, so its names are all there is to go by.
            let mut names = memchr::memmem::find_iter(wasm, "wasi:").map(|start| &wasm[start..]);
            if format == Format::Component && names.any(is_wasi_03) {
                LoadError::Wasi03
            } else {
                LoadError::invalid(&error)
            }
        })
    }

    fn wait_for<T>(&self, result: &mpsc::Receiver<T>) -> Result<T, LoadError> {
        let started = Instant::now();
        let limit = self.settings().compile_timeout.unwrap_or(Duration::MAX);
        while let Some(left) = limit.checked_sub(started.elapsed()) {
            match result.recv_timeout(left.min(PROGRESS_INTERVAL)) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(LoadError::Invalid("the compiler crashed".into()));
                }
            }
            if let Some(report) = &self.settings().compile_progress {
                report(Some(started.elapsed()));
            }
        }
        Err(LoadError::CompileTimeout(limit))
    }
}

/// The threads of one compilation. Left to itself, Wasmtime uses Rayon's global pool, which panics
/// if it cannot get its threads and keeps them for ever if it can.
struct Compilers {
    pool: ThreadPool,
    threads: Vec<JoinHandle<()>>,
}

impl Compilers {
    /// A `count` of 0 is one for each CPU.
    fn start(count: usize) -> Result<Self, LoadError> {
        let mut threads = Vec::new();
        // With a handler, a panic reaches `wait_for` as a closed channel. Without, Rayon aborts.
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
                Err(LoadError::Engine(format!("cannot start a thread to compile on: {error}")))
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

/// Whether `text` starts with a name such as `wasi:cli/run@0.3.0`.
pub(crate) fn is_wasi_03(text: &[u8]) -> bool {
    text.strip_prefix(b"wasi:").is_some_and(|rest| {
        let name = rest
            .iter()
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'/');
        rest[name.count()..].starts_with(b"@0.3.")
    })
}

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
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == MAGIC {
            bytes.try_reserve(size as usize)?;
            file.read_to_end(&mut bytes)?;
        }
        if file.limit() == 0 { Err(too_large()) } else { Ok(bytes) }
    };
    read_all().map_err(LoadError::Read)
}
