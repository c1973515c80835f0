//! Native programs that run under a policy.

mod confinement;
mod exec;
mod kernels;
mod lifetime;
mod machines;
mod owner;
mod pipes;
mod sandbox;
mod signals;
pub mod site;
mod terminal;
mod totals;
mod view;
