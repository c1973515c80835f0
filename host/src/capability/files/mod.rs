//! WASI's files.

use std::io;

use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::base::error::{Doing, Result};
use crate::base::{fd, text};
use crate::policy::Policy;

/// Gives wasmtime-wasi's own filesystem the policy's folders.
pub(crate) fn preopen_folders(policy: &Policy, wasi: &mut WasiCtxBuilder) -> Result<()> {
    for (grant, may_write) in policy.folders() {
        let permissions = if may_write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        for name in grant.wasi_names() {
            wasi.preopened_dir(fd::proc_path(&grant.held), name, permissions)
                .map_err(io::Error::other)
                .doing(format_args!("cannot open {}", text::path(&grant.name)))?;
        }
    }
    Ok(())
}
