//! What a store holds for one guest, and how the capabilities get into a linker.

mod capabilities;
mod context;
mod linker;
mod network;
mod wasi;
mod wit;

pub use capabilities::Interface;
pub use context::{CtxBuilder, LockgateCtx, LockgateCtxView, LockgateView};
pub use linker::{
    add_files_to_linker_async, add_files_to_linker_sync, add_to_linker_async, add_to_linker_sync,
};
pub use network::add_network_to_linker;
pub use wit::WIT_FILES;

pub(crate) use wasi::{imports_network, link_imports};
