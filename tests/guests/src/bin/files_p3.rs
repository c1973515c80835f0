//! The guest `files`, with its file calls made through WASI 0.3.
#![allow(clippy::main_recursion, reason = "`main` is called once, by the export of WASI 0.3")]

#[macro_use]
#[path = "../wasi3/mod.rs"]
mod wasi3;

mod std {
    pub use ::std::*;

    pub use crate::wasi3::fs;
}

include!("files.rs");

command!(async { main() });
