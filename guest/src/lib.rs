//! Write WebAssembly components for Lockgate: start confined programs, work in a team, learn the
//! CPU's shape, multiply matrices, and load files with no copy in between.
//!
//! ```no_run
//! use lockgate_guest::{Loader, Result, process::Command, team};
//!
//! fn main() -> Result<()> {
//!     let file = Loader::open("data.bin", 1)?;
//!     let mine = team::share(0..file.size());
//!     let bytes = file.map(mine.start, (mine.end - mine.start) as usize)?;
//!     let digest = Command::new("sha256sum").output_with_input(&bytes)?;
//!     print!("{}", String::from_utf8_lossy(&digest.stdout));
//!     Ok(())
//! }
//! ```
//!
//! Build with `cargo build --target wasm32-wasip2`. A component imports only what it uses.
//!
//! The default feature `direct` exports `cabi_import_realloc`, so that the host writes straight into
//! the caller's buffer. Turn it off if your component exports that itself: each load then costs a
//! copy, and nothing is mapped. The feature `blas` defines CBLAS's products on top of [`matrix`], and
//! `serde` adds `Group::map_reduce`.
#![deny(missing_docs)]

mod blob;
pub mod collective;
pub mod cpu;
mod direct;
mod error;
mod loader;
#[cfg(feature = "serde")]
mod map_reduce;
pub mod matrix;
mod pieces;
pub mod process;
mod stdout;
mod stream;
pub mod sync;
pub mod team;

use std::io::Write;
use std::time::Duration;

pub use bytemuck::Pod;
pub use wasip2::io::poll::Pollable;

pub use blob::{Blob, BlobWriter};
pub use error::{Error, ErrorKind, Result};
pub use loader::{Buffer, Cursor, Loader, Unaligned};
pub use pieces::Pieces;
pub use stdout::Stdout;
pub use stream::{Reader, Writer};

mod bindings {
    wit_bindgen::generate!({
        world: "imports",
        type_section_suffix: "lockgate-guest",
        with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
    });
    pub use lockgate::sys::*;
}

/// Flushes stdout and ends this worker with `code`. Under WASI, `std::process::exit` keeps only
/// whether it was 0.
pub fn exit(code: u8) -> ! {
    let _ = std::io::stdout().flush();
    wasip2::cli::exit::exit_with_code(code);
    unreachable!("the host ended this worker")
}

/// A timeout as the host takes it.
fn nanoseconds(timeout: Duration) -> u64 {
    timeout.as_nanos().try_into().unwrap_or(u64::MAX)
}
