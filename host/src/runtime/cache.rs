//! The folder of compiled code.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use wasmtime::{Cache, CacheConfig};

use crate::text;

const WRITABLE_BY_OTHERS: u32 = 0o022;

/// None if the folder cannot be used, which only costs time.
pub(super) fn open(folder: &Path) -> Option<Cache> {
    try_open(folder)
        .inspect_err(|error| {
            tracing::warn!("not caching compiled code in {}: {error:#}", text::path(folder))
        })
        .ok()
}

fn try_open(folder: &Path) -> wasmtime::Result<Cache> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != nix::unistd::geteuid().as_raw()
        || metadata.mode() & WRITABLE_BY_OTHERS != 0
    {
        wasmtime::bail!("other users can write it");
    }
    let mut config = CacheConfig::new();
    config.with_directory(std::path::absolute(folder)?);
    Cache::new(config)
}
