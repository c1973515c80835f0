//! Long-lived components with a world of their own, called by an application.

mod arguments;
mod blueprint;
mod builder;
mod call;
mod error;
mod pool;
mod timekeeper;

pub use builder::PluginBuilder;
pub use call::{Plugin, PluginCall};
pub use error::CallError;
pub use pool::{PluginPool, PooledPlugin};

pub(crate) use blueprint::{Blueprint, LiveInstance};
