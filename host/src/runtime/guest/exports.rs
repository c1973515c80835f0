//! Finds a component's functions by name.

use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentExportIndex};

use crate::base::text;

#[derive(Clone)]
pub(crate) struct Export {
    /// The interface that holds the function, such as `example:lint/rules@1.0.0`, if one does.
    interface: Option<String>,
    name: String,
    pub index: ComponentExportIndex,
    pub ty: ComponentFunc,
}

impl Export {
    fn full_name(&self) -> String {
        full_name(self.interface.as_deref(), &self.name)
    }

    fn has_full_name(&self, wanted: &str) -> bool {
        let full = self.full_name();
        full == wanted || full.split_once('@').is_some_and(|(unversioned, _)| unversioned == wanted)
    }
}

/// A function's name as WAVE writes it: `example:lint/rules.check@1.0.0`.
pub(super) fn full_name(interface: Option<&str>, function: &str) -> String {
    let Some(interface) = interface else { return function.into() };
    let (interface, version) = interface.split_at(interface.find('@').unwrap_or(interface.len()));
    format!("{interface}.{function}{version}")
}

fn exported_functions(component: &Component) -> Vec<Export> {
    let (engine, ty) = (component.engine(), component.component_type());
    let function = |interface: Option<&str>, name: &str| {
        let within = interface.and_then(|interface| component.get_export_index(None, interface));
        let (ComponentItem::ComponentFunc(ty), index) =
            component.get_export(within.as_ref(), name)?
        else {
            return None;
        };
        Some(Export { interface: interface.map(Into::into), name: name.into(), index, ty })
    };
    let mut functions = Vec::new();
    for (name, export) in ty.exports(engine) {
        if let ComponentItem::ComponentInstance(interface) = export.ty {
            let items = interface.exports(engine);
            functions.extend(items.filter_map(|(item, _)| function(Some(name), item)));
        } else {
            functions.extend(function(None, name));
        }
    }
    functions
}

/// The function with this full name, or else the only one with this short name.
pub(crate) fn find_export(component: &Component, name: &str) -> Result<Export, String> {
    let all = exported_functions(component);
    let mut found = Vec::from_iter(all.iter().filter(|it| it.has_full_name(name)));
    if found.is_empty() {
        found.extend(all.iter().filter(|it| it.name == name));
    }
    match found[..] {
        [only] => Ok(only.clone()),
        [] => Err(no_such_export(name, all.iter().map(Export::full_name))),
        _ => {
            let choices = Vec::from_iter(found.iter().map(|it| it.full_name()));
            Err(format!("{} could mean any of: {}", text::word(name), text::words(&choices)))
        }
    }
}

pub(crate) fn no_such_export(name: &str, others: impl Iterator<Item = String>) -> String {
    let others = Vec::from_iter(others);
    let others = if others.is_empty() { "none".into() } else { text::words(&others) };
    format!("it exports no function {}; it has {others}", text::word(name))
}
