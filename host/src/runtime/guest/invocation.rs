//! One call of an export, written in WAVE, the text form of component values.

use wasmtime::component::wasm_wave::untyped::UntypedFuncCall;
use wasmtime::component::wasm_wave::wasm::{
    DisplayFunc, WasmFunc, WasmType, WasmTypeKind, WasmValue,
};
use wasmtime::component::{self, Component, ComponentExportIndex, wasm_wave};
use wasmtime::{Module, Val};

use super::exports::{find_export, no_such_export};
use crate::base::text;
use crate::runtime::engine::load_error::LoadError;

/// A call that fits the export `E`, with values of the type `V`.
#[derive(Clone)]
pub(crate) struct Invocation<E, V> {
    pub export: E,
    pub args: Vec<V>,
    pub result_count: usize,
}

pub(crate) type ComponentCall = Invocation<ComponentExportIndex, component::Val>;
pub(crate) type ModuleCall = Invocation<String, Val>;

impl ComponentCall {
    pub fn parse(component: &Component, call: &str) -> Result<Self, LoadError> {
        let call = parse_untyped(call)?;
        let export = find_export(component, call.name()).map_err(LoadError::BadCall)?;
        Self::new(&call, export.index, export.ty)
    }
}

impl ModuleCall {
    pub fn parse(module: &Module, call: &str) -> Result<Self, LoadError> {
        // A module's names need not be WAVE's, which have no underscores.
        let (name, args) = call.split_at(call.find('(').unwrap_or(call.len()));
        let Some(ty) = module.get_export(name).and_then(|export| export.func().cloned()) else {
            let functions = module.exports().filter(|export| export.ty().func().is_some());
            let names = functions.map(|export| export.name().into());
            return Err(LoadError::BadCall(no_such_export(name, names)));
        };
        Self::new(&parse_untyped(&format!("f{args}"))?, name.into(), ty)
    }
}

impl<E, V: WasmValue + 'static> Invocation<E, V> {
    fn new<F>(call: &UntypedFuncCall<'_>, export: E, ty: F) -> Result<Self, LoadError>
    where
        F: WasmFunc<Type = V::Type>,
    {
        let params = Vec::from_iter(ty.params());
        let results = Vec::from_iter(ty.results());
        if !params.iter().chain(&results).all(has_text_form) {
            return Err(LoadError::BadCall(
                "that function takes or returns a handle, which cannot be written as text".into(),
            ));
        }
        let args = call.to_wasm_params(&params).map_err(|error| {
            let cause = format!("the arguments do not fit {}: {error}", DisplayFunc(ty));
            LoadError::BadCall(text::escaped(&cause))
        })?;
        Ok(Self { export, args, result_count: results.len() })
    }
}

fn parse_untyped(call: &str) -> Result<UntypedFuncCall<'_>, LoadError> {
    UntypedFuncCall::parse(call).map_err(|error| {
        let cause = format!("cannot read the call ({error}): write it like name(\"text\", 42)");
        LoadError::BadCall(text::escaped(&cause))
    })
}

/// WAVE's writer panics on a value that has none.
fn has_text_form<T: WasmType>(ty: &T) -> bool {
    let parts: Vec<T> = match ty.kind() {
        WasmTypeKind::Unsupported | WasmTypeKind::FixedLengthList => return false,
        WasmTypeKind::List => ty.list_element_type().into_iter().collect(),
        WasmTypeKind::Option => ty.option_some_type().into_iter().collect(),
        WasmTypeKind::Tuple => ty.tuple_element_types().collect(),
        WasmTypeKind::Record => ty.record_fields().map(|(_, field)| field).collect(),
        WasmTypeKind::Variant => ty.variant_cases().filter_map(|(_, payload)| payload).collect(),
        WasmTypeKind::Result => {
            ty.result_types().into_iter().flat_map(|(ok, error)| [ok, error]).flatten().collect()
        }
        _ => Vec::new(),
    };
    parts.iter().all(has_text_form)
}

/// One line for each result.
pub(crate) fn show(results: &[impl WasmValue]) -> wasmtime::Result<String> {
    results.iter().map(|value| Ok(text::escaped(&wasm_wave::to_string(value)?) + "\n")).collect()
}
