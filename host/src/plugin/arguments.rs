//! Checks a call's arguments beforehand. Wasmtime finds a wrong type only while it copies them into
//! the instance, which cannot be used after that.

use wasmtime::component::types::ComponentFunc;
use wasmtime::component::{Type, Val};

use super::error::CallError;
use crate::base::text;

/// The number of `args` has been checked already.
pub(super) fn check(name: &str, function: &ComponentFunc, args: &[Val]) -> Result<(), CallError> {
    match function.params().zip(args).find(|((_, ty), value)| !fits(value, ty)) {
        None => Ok(()),
        Some(((parameter, _), _)) => Err(CallError::Invalid(format!(
            "the argument {} of {} has the wrong type",
            text::word(parameter),
            text::word(name)
        ))),
    }
}

fn fits(value: &Val, ty: &Type) -> bool {
    match (value, ty) {
        (Val::Bool(_), Type::Bool)
        | (Val::S8(_), Type::S8)
        | (Val::U8(_), Type::U8)
        | (Val::S16(_), Type::S16)
        | (Val::U16(_), Type::U16)
        | (Val::S32(_), Type::S32)
        | (Val::U32(_), Type::U32)
        | (Val::S64(_), Type::S64)
        | (Val::U64(_), Type::U64)
        | (Val::Float32(_), Type::Float32)
        | (Val::Float64(_), Type::Float64)
        | (Val::Char(_), Type::Char)
        | (Val::String(_), Type::String) => true,
        (Val::List(items), Type::List(list)) => {
            let element = list.ty();
            items.iter().all(|item| fits(item, &element))
        }
        (Val::Tuple(items), Type::Tuple(tuple)) => {
            items.len() == tuple.types().len()
                && items.iter().zip(tuple.types()).all(|(item, ty)| fits(item, &ty))
        }
        (Val::Record(fields), Type::Record(record)) => {
            let mut pairs = fields.iter().zip(record.fields());
            fields.len() == record.fields().len()
                && pairs.all(|((name, value), field)| name == field.name && fits(value, &field.ty))
        }
        (Val::Variant(name, payload), Type::Variant(variant)) => {
            variant.cases().any(|case| case.name == name && payload_fits(payload, case.ty))
        }
        (Val::Enum(name), Type::Enum(cases)) => cases.names().any(|case| case == name),
        (Val::Flags(names), Type::Flags(flags)) => {
            names.iter().all(|name| flags.names().any(|flag| flag == name))
        }
        (Val::Option(some), Type::Option(option)) => {
            some.as_ref().is_none_or(|value| fits(value, &option.ty()))
        }
        (Val::Result(Ok(payload)), Type::Result(result)) => payload_fits(payload, result.ok()),
        (Val::Result(Err(payload)), Type::Result(result)) => payload_fits(payload, result.err()),
        (Val::Resource(handle), Type::Own(resource)) => handle.owned() && handle.ty() == *resource,
        (Val::Resource(handle), Type::Borrow(resource)) => handle.ty() == *resource,
        // A stream or a future needs the store, and the rest need features that the engine lacks.
        _ => false,
    }
}

fn payload_fits(payload: &Option<Box<Val>>, ty: Option<Type>) -> bool {
    match (payload, ty) {
        (Some(value), Some(ty)) => fits(value, &ty),
        (payload, ty) => payload.is_none() && ty.is_none(),
    }
}
