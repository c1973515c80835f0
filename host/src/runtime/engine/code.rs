//! Compiled code, of either kind.
#![allow(unsafe_code)]

use std::path::Path;

use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::load_error::LoadError;
use super::recognise;

pub(crate) const MAGIC: &[u8] = b"\0asm";
const MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

#[derive(Clone)]
pub(crate) enum Code {
    Component(Component),
    Module(Module),
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Format {
    Component,
    Module,
}

impl Format {
    pub fn of(wasm: &[u8]) -> Result<Self, LoadError> {
        if !wasm.starts_with(MAGIC) {
            return Err(recognise::other_file(wasm));
        }
        Ok(if wasm.starts_with(MODULE_HEADER) { Self::Module } else { Self::Component })
    }

    pub fn compile(self, engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Vec<u8>> {
        match self {
            Self::Component => engine.precompile_component(wasm),
            Self::Module => engine.precompile_module(wasm),
        }
    }

    /// # Safety
    /// `image` must have come from [`compile`](Self::compile).
    pub unsafe fn load(self, engine: &Engine, image: &[u8]) -> wasmtime::Result<Code> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Component => Component::deserialize(engine, image).map(Code::Component),
                Self::Module => Module::deserialize(engine, image).map(Code::Module),
            }
        }
    }

    /// # Safety
    /// The file must hold what [`compile`](Self::compile) returned, and must never change.
    pub unsafe fn map(self, engine: &Engine, file: &Path) -> wasmtime::Result<Code> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Component => Component::deserialize_file(engine, file).map(Code::Component),
                Self::Module => Module::deserialize_file(engine, file).map(Code::Module),
            }
        }
    }
}

impl Code {
    /// The machine code.
    pub(crate) fn text(&self) -> &[u8] {
        match self {
            Self::Component(component) => component.text(),
            Self::Module(module) => module.text(),
        }
    }
}
