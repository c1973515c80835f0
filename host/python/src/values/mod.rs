//! WIT values as Python values, and back.

mod from_python;
mod to_python;

use lockgate::wasmtime::component::Type;
use lockgate::wasmtime::component::types::ComponentFunc;

pub use from_python::{from_python, located, payload_from_python};
pub use to_python::{payload_to_python, to_python};

/// False if the function passes a resource, a stream or a future.
pub fn has_python_form(function: &ComponentFunc) -> bool {
    function.params().map(|(_, ty)| ty).chain(function.results()).all(is_plain)
}

fn is_plain(ty: Type) -> bool {
    match ty {
        Type::List(list) => is_plain(list.ty()),
        Type::Record(record) => record.fields().all(|field| is_plain(field.ty)),
        Type::Tuple(tuple) => tuple.types().all(is_plain),
        Type::Variant(variant) => variant.cases().filter_map(|case| case.ty).all(is_plain),
        Type::Option(option) => is_plain(option.ty()),
        Type::Result(result) => result.ok().into_iter().chain(result.err()).all(is_plain),
        Type::Own(_) | Type::Borrow(_) | Type::Future(_) | Type::Stream(_) | Type::ErrorContext => {
            false
        }
        // The engine does not accept components that have these.
        Type::Map(_) | Type::FixedLengthList(_) => false,
        _ => true,
    }
}
