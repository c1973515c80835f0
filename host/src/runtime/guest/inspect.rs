//! What a file asks of its host.

use std::path::Path;

use wasmtime::Module;
use wasmtime::component::Component;
use wasmtime::component::types::ComponentItem;

use super::exports::exported_functions;
use super::program::Program;
use crate::base::text;
use crate::runtime::engine::Runtime;
use crate::runtime::engine::code::Code;
use crate::runtime::engine::compile::read_wasm;
use crate::runtime::engine::load_error::LoadError;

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
    /// Why [`Runtime::load`] would refuse it, if it would.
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
    /// Lists what a component or a module imports and exports. It runs nothing.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<Inspection, LoadError> {
        let code = self.fetch_or_compile(&read_wasm(path.as_ref())?)?;
        let (imports, exports): (_, Vec<String>) = match &code {
            Code::Component(component) => {
                let functions = exported_functions(component);
                (component_imports(component), functions.iter().map(|it| it.full_name()).collect())
            }
            Code::Module(module) => {
                let functions = module.exports().filter(|export| export.ty().func().is_some());
                (module_imports(module), functions.map(|export| export.name().into()).collect())
            }
        };
        Ok(Inspection {
            is_module: matches!(code, Code::Module(_)),
            imports,
            exports: exports.iter().map(|name| text::escaped(name)).collect(),
            problem: Program::link(&code, None).err(),
        })
    }
}

fn component_imports(component: &Component) -> Vec<Import> {
    let (engine, ty) = (component.engine(), component.component_type());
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
    imports.collect()
}

fn module_imports(module: &Module) -> Vec<Import> {
    let mut imports: Vec<Import> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for item in module.imports() {
        let position = *positions.entry(item.module()).or_insert_with(|| {
            imports.push(Import { name: text::escaped(item.module()), functions: Vec::new() });
            imports.len() - 1
        });
        imports[position].functions.extend(item.ty().func().map(|_| text::escaped(item.name())));
    }
    imports
}
