//! WASI preview 1, for core modules.
