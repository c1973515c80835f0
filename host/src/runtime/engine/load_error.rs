//! Why a file cannot be run.

use std::time::Duration;
use std::{error, fmt, io};

use crate::base::text;

/// Why a file cannot be loaded. It prints the cause and what to do, but not the file's name.
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError {
    /// The file cannot be read.
    Read(io::Error),
    /// It is not WebAssembly, nor anything else that Lockgate recognises.
    NotWasm,
    /// It is another kind of file, or WebAssembly for another kind of host. The text says which.
    Unsupported(String),
    /// It is a core module, and a plugin has to be a component.
    CoreModule,
    /// It needs WASI 0.3, and this build lacks the `wasi3` feature.
    Wasi03,
    /// It does not validate or compile.
    Invalid(String),
    /// It imports something that this host does not have.
    MissingImport(String),
    /// It is no program: a component without `wasi:cli/run`, or a module without `_start`.
    NotACommand,
    /// It is an HTTP handler, and was loaded as a program.
    IsAHandler,
    /// It was loaded as an HTTP handler, and does not export one.
    NotAHandler,
    /// Wasmtime cannot be set up on this machine, or the compiler could not do its work.
    Engine(String),
    /// Compiling it took longer than this.
    CompileTimeout(Duration),
    /// Compiling it needs more than this many bytes, which is all that the compiler may use.
    CompileMemory(u64),
    /// Its compiled code was to be cached, and could not be.
    NotCached(io::Error),
    /// The call to make names no export, or does not fit the export's type.
    BadCall(String),
    /// The runtime's settings conflict with each other, or with a plugin's policy.
    Refused(String),
    /// Its compilation was cancelled.
    Cancelled,
}

impl LoadError {
    /// For a component that is no program, and exports the interfaces with these names.
    pub(crate) fn no_program<'a>(mut exports: impl Iterator<Item = &'a str>) -> Self {
        let handlers = ["wasi:http/incoming-handler@", "wasi:http/handler@"];
        let is_handler = exports.any(|name| handlers.iter().any(|start| name.starts_with(start)));
        if is_handler { Self::IsAHandler } else { Self::NotACommand }
    }

    /// Wasmtime's linker quotes the import, and then the item within it, and says of an item that is
    /// absent that it has "the wrong type".
    pub(crate) fn unlinked(error: &wasmtime::Error) -> Self {
        let message = format!("{error:#}");
        let mut quoted = message.split('`').skip(1).step_by(2).map(text::word);
        let import = match (quoted.next(), quoted.next()) {
            (Some(interface), Some(item)) => format!("{item} from {interface}"),
            (Some(import), None) => import,
            _ => return Self::MissingImport(text::escaped(&message)),
        };
        let is_absent = ["is missing", "found nothing", "has not been defined"]
            .iter()
            .any(|ending| message.ends_with(ending));
        Self::MissingImport(if is_absent {
            format!("it imports {import}, which this host does not provide")
        } else {
            let difference = text::escaped(&error.root_cause().to_string());
            format!("it imports {import} with another type than this host's ({difference})")
        })
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BUILD: &str = "build it with `cargo build --target wasm32-wasip2`";
        const WASI: &str = if cfg!(feature = "wasi3") { "0.2, WASI 0.3.0" } else { "0.2" };
        match self {
            Self::Read(error) => {
                let is_path =
                    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::IsADirectory);
                let advice = if is_path { "; check the path" } else { "" };
                write!(f, "cannot read the component: {error}{advice}")
            }
            Self::NotWasm => {
                write!(
                    f,
                    "this is not a WebAssembly component or module in binary form: if it comes from Rust, {BUILD}"
                )
            }
            Self::CoreModule => write!(
                f,
                "this is a core module, not a component: {BUILD}, or wrap it with `wasm-tools component new --adapt` and the preview 1 adapter"
            ),
            Self::Wasi03 => {
                write!(
                    f,
                    "this is a WASI 0.3 component, and Lockgate was built without its `wasi3` feature"
                )
            }
            Self::Invalid(cause) => {
                write!(f, "this file is not valid, so build or download it again: {cause}")
            }
            Self::MissingImport(cause) => write!(
                f,
                "{cause}. Lockgate has WASI {WASI} and lockgate:sys 0.1 for components, and WASI preview 1 for modules"
            ),
            Self::NotACommand => write!(
                f,
                "this is not a program, because it does not export wasi:cli/run or _start: build it with a `main`, or call one of its exports"
            ),
            Self::IsAHandler => {
                write!(f, "this is an HTTP handler, not a program: run it with `lockgate serve`")
            }
            Self::NotAHandler => write!(
                f,
                "this is not an HTTP handler, because it exports neither wasi:http/incoming-handler of WASI 0.2 nor wasi:http/handler of 0.3"
            ),
            Self::Engine(cause) => write!(f, "cannot use Wasmtime: {}", cause.trim_end()),
            Self::CompileTimeout(limit) => {
                write!(f, "compiling it took longer than {}", humantime::format_duration(*limit))
            }
            Self::CompileMemory(limit) => {
                write!(f, "compiling it needs more than {} of memory", bytesize::ByteSize(*limit))
            }
            Self::Cancelled => f.write_str("its compilation was cancelled"),
            Self::NotCached(error) => write!(f, "cannot cache its compiled code: {error}"),
            Self::BadCall(cause) | Self::Refused(cause) | Self::Unsupported(cause) => {
                f.write_str(cause)
            }
        }
    }
}

impl error::Error for LoadError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Read(error) | Self::NotCached(error) => Some(error),
            _ => None,
        }
    }
}
