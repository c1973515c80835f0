//! What a store holds for one guest, and how the capabilities get into a linker.

mod capabilities;
mod context;
pub mod linker;
mod parts;
mod wasi;
mod wit;

pub use capabilities::Interface;
pub use context::{CtxBuilder, LockgateCtx, LockgateCtxView, LockgateView};
pub use parts::{
    add_files_to_linker_async, add_files_to_linker_sync, add_network_to_linker,
    add_to_linker_async, add_to_linker_sync,
};
pub use wit::WIT_FILES;

pub(crate) use wasi::{imports_network, link_imports};
