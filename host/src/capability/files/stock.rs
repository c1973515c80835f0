//! The policy's folders as wasmtime-wasi's own filesystem takes them, for a linker without ours.

use std::io;

use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::base::error::{Doing, Result};
use crate::base::{fd, text};
use crate::policy::{Access, Policy, overlap};

/// Gives wasmtime-wasi's own filesystem the policy's folders.
pub(crate) fn preopen_folders(policy: &Policy, wasi: &mut WasiCtxBuilder) -> Result<()> {
    for (grant, may_write) in policy.folders() {
        // It knows nothing of exclusions, so it gets no right that would reach one.
        let touching = || policy.exclusions().iter().filter(|it| overlap(&it.real, &grant.real));
        let may_hold_a_match = policy.hidings().iter().any(|it| overlap(&it.base, &grant.real));
        if may_hold_a_match || touching().any(|exclusion| exclusion.denied == Access::Read) {
            continue;
        }
        let may_write = may_write && touching().next().is_none();
        let permissions = if may_write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        for name in grant.wasi_names() {
            wasi.preopened_dir(fd::proc_path(&grant.held), name, permissions)
                .map_err(io::Error::other)
                .doing(format_args!("cannot open {}", text::path(&grant.name)))?;
        }
    }
    Ok(())
}
