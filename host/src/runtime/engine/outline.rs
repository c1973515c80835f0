//! What can be read from a file without compiling it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wasmparser::component_types::{ComponentEntityType, ComponentItem};
use wasmparser::types::{EntityType, Types};
use wasmparser::{Parser, Payload, ValidPayload, Validator, WasmFeatures};

use super::recognise::is_wasi_03;

/// A file's imports and exports. The names are the file's own, and so not safe to print.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub is_module: bool,
    /// Each import's name, and the functions that are used from it.
    pub imports: Vec<(String, Vec<String>)>,
    /// Each exported function's interface, if it is in one, and its name.
    pub exports: Vec<(Option<String>, String)>,
}

impl Outline {
    /// Validates all of `wasm` but the bodies of its functions.
    pub(super) fn of(wasm: &[u8]) -> wasmparser::Result<Self> {
        Self::within(WasmFeatures::all(), wasm)
    }

    fn within(features: WasmFeatures, wasm: &[u8]) -> wasmparser::Result<Self> {
        let mut validator = Validator::new_with_features(features);
        let (mut imports, mut exports) = (Vec::new(), Vec::new());
        let (mut depth, mut outline) = (0, Self::default());
        for payload in Parser::new(0).parse_all(wasm) {
            let payload = payload?;
            match (validator.payload(&payload)?, payload) {
                (_, Payload::Version { .. }) => depth += 1,
                (_, Payload::ComponentImportSection(section)) if depth == 1 => {
                    section
                        .into_iter()
                        .try_for_each(|it| it.map(|it| imports.push(it.name.name)))?;
                }
                (_, Payload::ComponentExportSection(section)) if depth == 1 => {
                    section
                        .into_iter()
                        .try_for_each(|it| it.map(|it| exports.push(it.name.name)))?;
                }
                (ValidPayload::End(_), _) if depth > 1 => depth -= 1,
                (ValidPayload::End(types), _) if Parser::is_core_wasm(wasm) => {
                    outline = Self::of_module(&types);
                }
                (ValidPayload::End(types), _) => {
                    outline = Self::of_component(&types, &imports, &exports);
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    fn of_module(types: &Types) -> Self {
        let is_function = |ty| matches!(ty, EntityType::Func(_) | EntityType::FuncExact(_));
        let mut outline = Self { is_module: true, ..Self::default() };
        let mut positions = HashMap::new();
        for (module, name, ty) in types.as_ref().core_imports().into_iter().flatten() {
            let position = *positions.entry(module).or_insert_with(|| {
                outline.imports.push((module.into(), Vec::new()));
                outline.imports.len() - 1
            });
            outline.imports[position].1.extend(is_function(ty).then(|| name.into()));
        }
        for (name, ty) in types.as_ref().core_exports().into_iter().flatten() {
            outline.exports.extend(is_function(ty).then(|| (None, name.into())));
        }
        outline
    }

    fn of_component(types: &Types, imports: &[&str], exports: &[&str]) -> Self {
        let is_function = |item: &ComponentItem| matches!(item.ty, ComponentEntityType::Func(_));
        let functions_in = |item: Option<&ComponentItem>| match item.map(|item| item.ty) {
            Some(ComponentEntityType::Instance(id)) => {
                let functions = types[id].exports.iter().filter(|(_, item)| is_function(item));
                functions.map(|(name, _)| name.clone()).collect()
            }
            _ => Vec::new(),
        };
        let mut outline = Self::default();
        for &name in imports {
            let item = types.component_item_for_import(name);
            // A type that is only a name for a known one asks nothing of the host.
            let is_alias = matches!(item.map(|item| item.ty), Some(ComponentEntityType::Type { referenced, created }) if referenced != created);
            if !is_alias {
                outline.imports.push((name.into(), functions_in(item)));
            }
        }
        for &name in exports {
            let item = types.component_item_for_export(name);
            outline.exports.extend(item.is_some_and(is_function).then(|| (None, name.into())));
            let functions = functions_in(item).into_iter();
            outline.exports.extend(functions.map(|function| (Some(name.into()), function)));
        }
        outline
    }
}

/// Whether a component imports from WASI 0.3, or has async functions, streams or futures of its own.
pub(super) fn needs_concurrency(wasm: &[u8]) -> bool {
    match Outline::within(WasmFeatures::all() - WasmFeatures::CM_ASYNC, wasm) {
        Ok(outline) => outline.imports.iter().any(|(name, _)| is_wasi_03(name)),
        Err(_) => Outline::of(wasm).is_ok(),
    }
}

/// The start of `wasm`, which is a valid file by itself and holds no code. A component may import
/// more after its first module, though the usual tools put all imports first.
pub(super) fn up_to_last_import(wasm: &[u8]) -> Option<&[u8]> {
    let mut end = None;
    for payload in Parser::new(0).parse_all(wasm).map_while(Result::ok) {
        match payload {
            Payload::ImportSection(section) => end = Some(section.range().end),
            Payload::ComponentImportSection(section) => end = Some(section.range().end),
            Payload::FunctionSection(_)
            | Payload::ModuleSection { .. }
            | Payload::ComponentSection { .. } => break,
            _ => {}
        }
    }
    wasm.get(..end?)
}
