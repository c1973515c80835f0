//! What a guest gives, as Python values.

use lockgate::wasmtime::component::{Type, Val};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PySet, PyTuple, PyType};

type Converted<'py> = PyResult<Bound<'py, PyAny>>;

pub fn to_python<'py>(py: Python<'py>, value: Val, ty: &Type) -> Converted<'py> {
    match (value, ty) {
        (Val::Bool(it), _) => it.into_bound_py_any(py),
        (Val::S8(it), _) => it.into_bound_py_any(py),
        (Val::U8(it), _) => it.into_bound_py_any(py),
        (Val::S16(it), _) => it.into_bound_py_any(py),
        (Val::U16(it), _) => it.into_bound_py_any(py),
        (Val::S32(it), _) => it.into_bound_py_any(py),
        (Val::U32(it), _) => it.into_bound_py_any(py),
        (Val::S64(it), _) => it.into_bound_py_any(py),
        (Val::U64(it), _) => it.into_bound_py_any(py),
        (Val::Float32(it), _) => it.into_bound_py_any(py),
        (Val::Float64(it), _) => it.into_bound_py_any(py),
        (Val::Char(it), _) => it.into_bound_py_any(py),
        (Val::String(it) | Val::Enum(it), _) => it.into_bound_py_any(py),
        (Val::Flags(names), _) => Ok(PySet::new(py, names)?.into_any()),
        (Val::List(items), Type::List(list)) => list_to_python(py, items, &list.ty()),
        (Val::Tuple(items), Type::Tuple(tuple)) => {
            let items = items.into_iter().zip(tuple.types()).map(|(it, ty)| to_python(py, it, &ty));
            Ok(PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        (Val::Record(fields), Type::Record(record)) => {
            let dict = PyDict::new(py);
            for ((name, value), field) in fields.into_iter().zip(record.fields()) {
                dict.set_item(name, to_python(py, value, &field.ty)?)?;
            }
            Ok(dict.into_any())
        }
        (Val::Variant(name, payload), Type::Variant(variant)) => {
            let ty = variant.cases().find(|case| case.name == name).and_then(|case| case.ty);
            tagged(py, &name, payload, ty)
        }
        // `None` could mean either level of an option within an option.
        (Val::Option(some @ Some(_)), Type::Option(ty)) if matches!(ty.ty(), Type::Option(_)) => {
            tagged(py, "some", some, Some(ty.ty()))
        }
        (Val::Option(payload), Type::Option(ty)) => payload_to_python(py, payload, Some(ty.ty())),
        (Val::Result(Ok(payload)), Type::Result(ty)) => tagged(py, "ok", payload, ty.ok()),
        (Val::Result(Err(payload)), Type::Result(ty)) => tagged(py, "err", payload, ty.err()),
        _ => Err(PyTypeError::new_err("a handle has no Python value")),
    }
}

pub fn payload_to_python(
    py: Python<'_>,
    payload: Option<Box<Val>>,
    ty: Option<Type>,
) -> Converted<'_> {
    match payload.zip(ty) {
        Some((value, ty)) => to_python(py, *value, &ty),
        None => Ok(py.None().into_bound(py)),
    }
}

fn list_to_python<'py>(py: Python<'py>, items: Vec<Val>, element: &Type) -> Converted<'py> {
    if matches!(element, Type::U8) {
        let bytes =
            items.iter().filter_map(|it| if let Val::U8(byte) = it { Some(*byte) } else { None });
        return Ok(PyBytes::new(py, &Vec::from_iter(bytes)).into_any());
    }
    let list = PyList::empty(py);
    items.into_iter().try_for_each(|item| list.append(to_python(py, item, element)?))?;
    Ok(list.into_any())
}

fn tagged<'py>(
    py: Python<'py>,
    case: &str,
    payload: Option<Box<Val>>,
    ty: Option<Type>,
) -> Converted<'py> {
    static VARIANT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    VARIANT.import(py, "lockgate", "Variant")?.call1((case, payload_to_python(py, payload, ty)?))
}
