//! Real guests under the real host and the real kernel. One binary, so that Wasmtime is linked once.

mod audit;
mod boundaries;
mod cli;
mod confinement;
mod cpu_info;
mod embedding;
mod examples;
mod exhaustion;
mod layers;
mod lifetime;
mod loader;
mod manual;
mod pipes;
mod policy;
mod recipes;
mod teams;
mod whole_process;
