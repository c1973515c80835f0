//! From a file to something that can run, or to the reason why it cannot.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::{error, fmt};

use wasmtime::component::Component;
use wasmtime::component::types::ComponentItem;
use wasmtime_wasi::p2::bindings::CommandPre;

use super::Runtime;
use super::imports::linker_for;
use super::worker::WorkerData;
use crate::base::text;

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
const MAX_COMPONENT: u64 = 1 << 30;

/// A compiled command component, ready for any number of runs.
#[derive(Clone)]
pub struct Guest {
    pub(super) runtime: Runtime,
    pub(super) command: CommandPre<WorkerData>,
    /// Its `argv[0]`.
    pub(super) name: String,
}

impl fmt::Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What a component asks of its host.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Its imports, in order.
    pub imports: Vec<Import>,
    /// Why [`Runtime::load`] would refuse it, if it would.
    pub problem: Option<LoadError>,
}

/// One import of a component. Its text is safe to print.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// Such as `lockgate:sys/pipes@0.1.0`.
    pub name: String,
    /// The functions that it uses from that interface.
    pub functions: Vec<String>,
}

/// Why a component cannot be run. It prints the cause and what to do, but not the file's name.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError {
    /// The file cannot be read.
    Read(io::Error),
    /// It is not WebAssembly.
    NotWasm,
    /// It is a core module, not a component.
    CoreModule,
    /// It is written against WASI 0.3.
    Wasi03,
    /// It does not validate or compile.
    Invalid(String),
    /// It imports something that this host does not have.
    MissingImport(String),
    /// It does not export `wasi:cli/run`.
    NotACommand,
    /// Wasmtime cannot be set up on this machine.
    Engine(String),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BUILD: &str = "build it with `cargo build --target wasm32-wasip2`";
        match self {
            Self::Read(error) => write!(f, "cannot read the component: {error}; check the path"),
            Self::NotWasm => {
                write!(f, "this is not a WebAssembly component in binary form: {BUILD}")
            }
            Self::CoreModule => write!(
                f,
                "this is a core module, not a component: {BUILD}, or wrap it with `wasm-tools component new`"
            ),
            Self::Wasi03 => {
                write!(f, "this is a WASI 0.3 component, and Lockgate runs WASI 0.2: {BUILD}")
            }
            Self::Invalid(cause) => {
                write!(f, "this component is not valid, so build or download it again: {cause}")
            }
            Self::MissingImport(cause) => write!(
                f,
                "{cause}; Lockgate has WASI 0.2's command world and lockgate:sys 0.1, so remove that import or compose in a component that exports it"
            ),
            Self::NotACommand => write!(
                f,
                "this component does not export wasi:cli/run: build it as a program with a `main`, or embed it as a library"
            ),
            Self::Engine(cause) => write!(f, "cannot set up Wasmtime: {cause}"),
        }
    }
}

impl error::Error for LoadError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        if let Self::Read(error) = self { Some(error) } else { None }
    }
}

impl Runtime {
    /// Compiles a command component, or fetches it from the cache.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Guest, LoadError> {
        let name = path.as_ref().file_name().unwrap_or_default().to_string_lossy();
        self.load_bytes(&name, &read(path.as_ref())?)
    }

    /// [`load`](Self::load) from memory. `name` is the guest's first argument.
    pub fn load_bytes(&self, name: &str, bytes: &[u8]) -> Result<Guest, LoadError> {
        Ok(Guest {
            runtime: self.clone(),
            command: self.link(&self.compile(bytes)?)?,
            name: name.into(),
        })
    }

    /// Lists what a component imports. It runs nothing.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<Inspection, LoadError> {
        let component = self.compile(&read(path.as_ref())?)?;
        let (engine, ty) = (self.engine(), component.component_type());
        let imports = ty.imports(engine).map(|(name, import)| {
            let mut functions = Vec::new();
            if let ComponentItem::ComponentInstance(interface) = import.ty {
                let used = interface
                    .exports(engine)
                    .filter(|(_, item)| matches!(item.ty, ComponentItem::ComponentFunc(_)));
                functions.extend(used.map(|(name, _)| text::escaped(name)));
            }
            Import { name: text::escaped(name), functions }
        });
        Ok(Inspection { imports: imports.collect(), problem: self.link(&component).err() })
    }

    fn compile(&self, bytes: &[u8]) -> Result<Component, LoadError> {
        if !bytes.starts_with(MAGIC) {
            return Err(LoadError::NotWasm);
        }
        if bytes.starts_with(CORE_MODULE_HEADER) {
            return Err(LoadError::CoreModule);
        }
        let compiled = match &self.0.cache {
            Some(cache) => cache.fetch_or_compile(self.engine(), bytes),
            None => Component::from_binary(self.engine(), bytes),
        };
        compiled.map_err(|error| {
            // Its async types do not validate here, so its names are all there is to go by.
            let mut names = memchr::memmem::find_iter(bytes, "wasi:").map(|start| &bytes[start..]);
            if names.any(is_wasi_03) {
                LoadError::Wasi03
            } else {
                LoadError::Invalid(describe(&error))
            }
        })
    }

    fn link(&self, component: &Component) -> Result<CommandPre<WorkerData>, LoadError> {
        let explain = |otherwise: LoadError| {
            let (engine, ty) = (self.engine(), component.component_type());
            let mut names = ty.imports(engine).chain(ty.exports(engine)).map(|(name, _)| name);
            if names.any(|name| is_wasi_03(name.as_bytes())) {
                LoadError::Wasi03
            } else {
                otherwise
            }
        };
        let linked = linker_for(component).and_then(|linker| linker.instantiate_pre(component));
        let linked = linked.map_err(|error| explain(LoadError::MissingImport(describe(&error))))?;
        CommandPre::new(linked).map_err(|_| explain(LoadError::NotACommand))
    }
}

/// Whether `text` starts with a name such as `wasi:cli/run@0.3.0`.
fn is_wasi_03(text: &[u8]) -> bool {
    text.strip_prefix(b"wasi:").is_some_and(|rest| {
        let name = rest
            .iter()
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'/');
        rest[name.count()..].starts_with(b"@0.3.")
    })
}

fn describe(error: &wasmtime::Error) -> String {
    text::escaped(&format!("{error:#}"))
}

fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    let read_all = || {
        let mut file = File::open(path)?.take(MAX_COMPONENT + 1);
        let mut bytes = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == MAGIC {
            bytes.reserve(file.get_ref().metadata()?.len().min(MAX_COMPONENT) as usize);
            file.read_to_end(&mut bytes)?;
        }
        if file.limit() == 0 {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 GiB"));
        }
        Ok(bytes)
    };
    read_all().map_err(LoadError::Read)
}
