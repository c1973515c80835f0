//! Native programs that run under a policy.

mod confinement;
mod kernels;
mod lifetime;
mod machines;
mod owner;
mod pipes;
pub mod site;
mod view;
