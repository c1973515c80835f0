//! Real guests under the real host and the real kernel. One binary, so that Wasmtime is linked once.

mod children;
mod cli;
mod docs;
mod files;
mod guests;
mod library;
mod network;
mod prove;
mod serving;
mod teams;
mod wasi3;
