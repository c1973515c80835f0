//! What a file asks of its host.

use std::path::Path;

use super::exports::full_name;
use super::program::Program;
use crate::base::text;
use crate::runtime::engine::Runtime;
use crate::runtime::engine::compile::read_wasm;
use crate::runtime::engine::load_error::LoadError;
use crate::runtime::engine::outline::Outline;
use crate::runtime::engine::recognise::is_wasi_03;

/// What a component or a module asks of its host. Its text is safe to print.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether it is a core module, and not a component.
    pub is_module: bool,
    /// Its imports, in order.
    pub imports: Vec<Import>,
    /// The functions that it exports, by the names that a call would use.
    pub exports: Vec<String>,
    /// Why [`Runtime::load`] would refuse it, as far as its imports and exports show.
    pub problem: Option<LoadError>,
}

/// One import of a component, or all that a module imports under one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// Such as `lockgate:sys/pipes@0.1.0` or `wasi_snapshot_preview1`.
    pub name: String,
    /// The functions that it uses from there.
    pub functions: Vec<String>,
}

impl Runtime {
    /// Lists what a component or a module imports and exports. It neither compiles nor validates
    /// its functions, so it is quick at any size.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<Inspection, LoadError> {
        let wasm = read_wasm(path.as_ref())?;
        let outline = self.outline_of(&wasm)?;
        let imports = self.imports_of(&wasm);
        let linked = imports.and_then(|code| code.as_ref().map_or(Ok(()), Program::check_imports));
        let import = |(name, functions): &(String, Vec<String>)| Import {
            name: text::escaped(name),
            functions: functions.iter().map(|name| text::escaped(name)).collect(),
        };
        let export = |(interface, name): &(Option<String>, String)| {
            text::escaped(&full_name(interface.as_deref(), name))
        };
        Ok(Inspection {
            is_module: outline.is_module,
            imports: outline.imports.iter().map(import).collect(),
            exports: outline.exports.iter().map(export).collect(),
            problem: linked.and_then(|()| check_is_program(&outline)).err(),
        })
    }
}

fn check_is_program(outline: &Outline) -> Result<(), LoadError> {
    for (interface, name) in &outline.exports {
        match (interface, name.as_str()) {
            (None, "_start") => return Ok(()),
            (Some(interface), "run") if interface.starts_with("wasi:cli/run@0.2.") => return Ok(()),
            (Some(interface), "run")
                if interface.starts_with("wasi:cli/run@") && is_wasi_03(interface) =>
            {
                return cfg!(feature = "wasi3").then_some(()).ok_or(LoadError::Wasi03);
            }
            _ => {}
        }
    }
    Err(LoadError::no_program(outline.exports.iter().filter_map(|it| it.0.as_deref())))
}
