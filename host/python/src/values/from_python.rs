//! Python values, checked against the types that a guest wants.

use std::fmt::Display;

use lockgate::wasmtime::component::types::Record;
use lockgate::wasmtime::component::{Type, Val};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMapping, PyMemoryView, PySequence, PyString, PyTuple};

type Value<'py> = Bound<'py, PyAny>;

pub fn from_python(value: &Value<'_>, ty: &Type) -> PyResult<Val> {
    Ok(match ty {
        Type::Bool => Val::Bool(value.extract().map_err(|_| expected("a bool", value))?),
        Type::S8 => Val::S8(integer(value, "s8")?),
        Type::U8 => Val::U8(integer(value, "u8")?),
        Type::S16 => Val::S16(integer(value, "s16")?),
        Type::U16 => Val::U16(integer(value, "u16")?),
        Type::S32 => Val::S32(integer(value, "s32")?),
        Type::U32 => Val::U32(integer(value, "u32")?),
        Type::S64 => Val::S64(integer(value, "s64")?),
        Type::U64 => Val::U64(integer(value, "u64")?),
        Type::Float32 => {
            let wide: f64 = value.extract()?;
            if wide.is_finite() && (wide as f32).is_infinite() {
                return Err(PyOverflowError::new_err("the number does not fit in f32"));
            }
            Val::Float32(wide as f32)
        }
        Type::Float64 => Val::Float64(value.extract()?),
        Type::Char => Val::Char(
            text(value)?.parse().map_err(|_| PyTypeError::new_err("expected one character"))?,
        ),
        Type::String => Val::String(text(value)?.into()),
        Type::List(list) => Val::List(list_from_python(value, &list.ty())?),
        Type::Tuple(tuple) => {
            let (items, wanted) = (items(value, "a tuple")?, tuple.types().len());
            if items.len() != wanted {
                return Err(PyTypeError::new_err(format!(
                    "expected {wanted} items, not {}",
                    items.len()
                )));
            }
            let pairs = items.iter().zip(tuple.types()).enumerate();
            Val::Tuple(
                pairs.map(|(index, (it, ty))| item(index, it, &ty)).collect::<PyResult<_>>()?,
            )
        }
        Type::Record(record) => Val::Record(fields(value, record)?),
        Type::Enum(cases) => Val::Enum(one_of(value, || cases.names())?),
        Type::Flags(flags) => {
            if value.is_instance_of::<PyString>() || value.cast::<PyMapping>().is_ok() {
                return Err(expected("a set of names", value));
            }
            let names = value.try_iter()?.map(|name| one_of(&name?, || flags.names()));
            Val::Flags(names.collect::<PyResult<_>>()?)
        }
        Type::Variant(variant) => {
            let (name, payload) = tagged(value, || variant.cases().map(|case| case.name))?;
            let ty = variant.cases().find(|case| case.name == name).and_then(|case| case.ty);
            Val::Variant(name, payload_from_python(&payload, ty)?)
        }
        Type::Option(_) if value.is_none() => Val::Option(None),
        Type::Option(option) => Val::Option(match option.ty() {
            inner @ Type::Option(_) => {
                payload_from_python(&tagged(value, || ["some"].into_iter())?.1, Some(inner))?
            }
            inner => payload_from_python(value, Some(inner))?,
        }),
        Type::Result(result) => Val::Result(match tagged(value, || ["ok", "err"].into_iter())? {
            (name, payload) if name == "ok" => Ok(payload_from_python(&payload, result.ok())?),
            (_, payload) => Err(payload_from_python(&payload, result.err())?),
        }),
        _ => return Err(PyTypeError::new_err("a handle has no Python value")),
    })
}

pub fn payload_from_python(value: &Value<'_>, ty: Option<Type>) -> PyResult<Option<Box<Val>>> {
    match ty {
        Some(ty) => Ok(Some(from_python(value, &ty)?.into())),
        None if value.is_none() => Ok(None),
        None => Err(expected("no payload", value)),
    }
}

/// Says in which `place` a value did not fit. Any other exception is passed on as it is.
pub fn located(py: Python<'_>, error: PyErr, place: impl Display) -> PyErr {
    let message = format!("{place}: {}", error.value(py));
    if error.is_instance_of::<PyOverflowError>(py) {
        PyOverflowError::new_err(message)
    } else if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message)
    } else {
        error
    }
}

fn expected(wanted: &str, value: &Value<'_>) -> PyErr {
    match value.get_type().name() {
        Ok(given) => PyTypeError::new_err(format!("expected {wanted}, not {given}")),
        Err(error) => error,
    }
}

fn integer<'py, N: for<'a> FromPyObject<'a, 'py, Error = PyErr>>(
    value: &Value<'py>,
    name: &str,
) -> PyResult<N> {
    value.extract().map_err(|error: PyErr| {
        if error.is_instance_of::<PyOverflowError>(value.py()) {
            PyOverflowError::new_err(format!("the number does not fit in {name}"))
        } else {
            error
        }
    })
}

fn text<'a>(value: &'a Value<'_>) -> PyResult<&'a str> {
    let string = value.cast::<PyString>().map_err(|_| expected("a str", value))?;
    string.to_str().map_err(|_| PyTypeError::new_err("expected text with no surrogates"))
}

/// The items of any sequence but a string, which would pass for a list of its characters.
fn items<'py>(value: &Value<'py>, wanted: &str) -> PyResult<Vec<Value<'py>>> {
    if value.is_instance_of::<PyString>() || value.cast::<PySequence>().is_err() {
        return Err(expected(wanted, value));
    }
    value.try_iter()?.collect()
}

fn item(index: usize, value: &Value<'_>, ty: &Type) -> PyResult<Val> {
    from_python(value, ty).map_err(|it| located(value.py(), it, format_args!("item {index}")))
}

fn list_from_python(value: &Value<'_>, element: &Type) -> PyResult<Vec<Val>> {
    let is_buffer = value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyMemoryView>();
    if is_buffer && matches!(element, Type::U8) {
        let bytes = value.py().get_type::<PyBytes>().call1((value,))?;
        return Ok(bytes.cast::<PyBytes>()?.as_bytes().iter().copied().map(Val::U8).collect());
    }
    items(value, "a list")?.iter().enumerate().map(|(index, it)| item(index, it, element)).collect()
}

fn fields(value: &Value<'_>, record: &Record) -> PyResult<Vec<(String, Val)>> {
    let mapping = value.cast::<PyMapping>().map_err(|_| expected("a dict", value))?;
    let mut given = Vec::new();
    for pair in mapping.items()? {
        let (key, value): (Value<'_>, Value<'_>) = pair.extract()?;
        given.push((one_of(&key, || record.fields().map(|field| field.name))?, value));
    }
    let fields = record.fields().map(|field| {
        let mut values = given.iter().filter(|(name, _)| name == field.name);
        let converted = match (values.next(), values.next()) {
            (Some((_, value)), None) => from_python(value, &field.ty),
            (None, _) if matches!(field.ty, Type::Option(_)) => Ok(Val::Option(None)),
            (None, _) => Err(PyTypeError::new_err("it is missing")),
            (Some(_), Some(_)) => Err(PyTypeError::new_err("it is given twice")),
        };
        let place = format_args!("field {}", field.name);
        Ok((field.name.into(), converted.map_err(|it| located(value.py(), it, place))?))
    });
    fields.collect()
}

/// The one of `names` that `value` spells, where `_` stands for `-`.
fn one_of<'a, I: Iterator<Item = &'a str>>(
    value: &Value<'_>,
    names: impl Fn() -> I,
) -> PyResult<String> {
    let given = text(value)?.replace('_', "-");
    if names().any(|name| name == given) {
        return Ok(given);
    }
    let names = Vec::from_iter(names()).join(", ");
    Err(PyTypeError::new_err(format!("expected one of {names}, not {}", value.repr()?)))
}

/// A case and its payload, from a pair or from the case's name alone.
fn tagged<'a, 'py, I: Iterator<Item = &'a str>>(
    value: &Value<'py>,
    cases: impl Fn() -> I,
) -> PyResult<(String, Value<'py>)> {
    let (case, payload) = match value.cast::<PyTuple>() {
        Ok(pair) if pair.len() == 2 => (pair.get_item(0)?, pair.get_item(1)?),
        _ if value.is_instance_of::<PyString>() => {
            (value.clone(), value.py().None().into_bound(value.py()))
        }
        _ => return Err(expected("a Variant", value)),
    };
    Ok((one_of(&case, cases)?, payload))
}
