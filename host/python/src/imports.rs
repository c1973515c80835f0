//! Python functions as a plugin's imports.
//!
//! A guest runs on a fiber, whose small stack Python knows nothing of. So an import only leaves a note
//! and yields, and the code that polls the guest calls the function.

use std::cell::RefCell;

use lockgate::wasmtime::component::types::{ComponentFunc, ComponentItem};
use lockgate::wasmtime::component::{Component, Linker, LinkerInstance, Type, Val};
use lockgate::{StoreData, wasmtime};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tokio::sync::oneshot;

use crate::errors::GuestError;
use crate::values::{has_python_form, located, payload_from_python, to_python};

thread_local! {
    static WAITING: RefCell<Vec<ImportCall>> = const { RefCell::new(Vec::new()) };
}

/// A guest's call, which waits for its result.
pub struct ImportCall {
    /// The function's index among those that were offered.
    pub function: usize,
    ty: ComponentFunc,
    args: Vec<Val>,
    reply: oneshot::Sender<Option<Val>>,
}

/// Defines each import that one of `offered` names, in full or by its last part alone.
pub fn link(
    linker: &mut Linker<StoreData<()>>,
    component: &Component,
    offered: &[String],
) -> wasmtime::Result<()> {
    let (engine, ty) = (component.engine(), component.component_type());
    let find = |name: &str| offered.iter().position(|it| it.replace('_', "-") == name);
    for (name, import) in ty.imports(engine) {
        match import.ty {
            ComponentItem::ComponentFunc(ty) => {
                if let Some(function) = find(name) {
                    define(&mut linker.root(), name, &ty, function)?;
                }
            }
            ComponentItem::ComponentInstance(interface) => {
                let unversioned = name.split('@').next().unwrap_or(name);
                // A short name such as `read` must not replace a part of WASI.
                let is_builtin = name.starts_with("wasi:") || name.starts_with("lockgate:");
                for (item, export) in interface.exports(engine) {
                    let by_short_name = || find(item).filter(|_| !is_builtin);
                    if let ComponentItem::ComponentFunc(ty) = export.ty
                        && let Some(function) =
                            find(&format!("{unversioned}.{item}")).or_else(by_short_name)
                    {
                        define(&mut linker.instance(name)?, item, &ty, function)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn define(
    instance: &mut LinkerInstance<'_, StoreData<()>>,
    name: &str,
    ty: &ComponentFunc,
    function: usize,
) -> wasmtime::Result<()> {
    if !has_python_form(ty) {
        wasmtime::bail!("{name} passes a handle, which has no Python value");
    }
    if ty.async_() {
        instance.func_new_concurrent(name, move |_, ty, args, results| {
            Box::pin(forward(function, ty, args, results))
        })
    } else {
        instance.func_new_async(name, move |_, ty, args, results| {
            Box::new(forward(function, ty, args, results))
        })
    }
}

async fn forward(
    function: usize,
    ty: ComponentFunc,
    args: &[Val],
    results: &mut [Val],
) -> wasmtime::Result<()> {
    let (reply, result) = oneshot::channel();
    WAITING.with_borrow_mut(|it| it.push(ImportCall { function, ty, args: args.into(), reply }));
    if let (Some(value), [place]) = (result.await?, results) {
        *place = value;
    }
    Ok(())
}

impl ImportCall {
    /// The calls that were made during the last poll on this thread.
    pub fn take_all() -> Vec<Self> {
        WAITING.take()
    }

    /// Gives the guest what `call` returns. A `GuestError` becomes the `err` of a `result`.
    pub fn answer<'py>(
        self,
        py: Python<'py>,
        name: &str,
        call: impl FnOnce(Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let args = self.args.into_iter().zip(self.ty.params());
        let args = args.map(|(value, (_, ty))| to_python(py, value, &ty));
        let returned = call(PyTuple::new(py, args.collect::<PyResult<Vec<_>>>()?)?);
        let convert = |value: &Bound<'py, PyAny>, ty| {
            payload_from_python(value, ty)
                .map_err(|it| located(py, it, format_args!("the result of {name}")))
        };
        let result = match (self.ty.results().next(), returned) {
            (Some(Type::Result(ty)), Ok(value)) => {
                // Like any function with no result, it may return what it likes.
                let value = if ty.ok().is_some() { convert(&value, ty.ok())? } else { None };
                Some(Val::Result(Ok(value)))
            }
            (Some(Type::Result(ty)), Err(error)) if error.is_instance_of::<GuestError>(py) => {
                Some(Val::Result(Err(convert(&error.value(py).getattr("value")?, ty.err())?)))
            }
            (_, Err(error)) => return Err(error),
            (None, Ok(_)) => None,
            (ty, Ok(value)) => convert(&value, ty)?.map(|value| *value),
        };
        // It fails only if the guest has cancelled its call.
        let _ = self.reply.send(result);
        Ok(())
    }
}
