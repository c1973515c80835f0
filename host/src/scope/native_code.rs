//! Keeps guests and children from writing native code that Lockgate would later run unconfined.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::error::RunError;
use crate::policy::{Policy, real_path};

/// A place from which this process runs native code.
pub(crate) enum NativeCode {
    Cache(PathBuf),
    Compiler(PathBuf),
}

impl NativeCode {
    fn path(&self) -> &Path {
        match self {
            Self::Cache(path) | Self::Compiler(path) => path,
        }
    }

    fn refusal(&self, grant: String) -> RunError {
        match self {
            Self::Cache(_) => RunError::WritableCache(grant),
            Self::Compiler(_) => RunError::WritableCompiler(grant),
        }
    }
}

pub(crate) fn default_cache_dir() -> Option<PathBuf> {
    let stated = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let stated = stated.filter(|path| path.is_absolute());
    stated.map(|home| home.join("lockgate")).or_else(standard_cache_dir)
}

pub(crate) fn standard_cache_dir() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".cache/lockgate"))
}

pub(crate) fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Refuses a policy that could write what is `in_use`. The caches that other runs use by default are
/// taken out of the policies' grants instead. Returns the real paths of both.
pub(super) fn protect(
    policies: &mut [Policy],
    in_use: &[NativeCode],
) -> Result<Vec<PathBuf>, RunError> {
    let mut caches = Vec::from_iter(default_cache_dir().into_iter().chain(standard_cache_dir()));
    caches.dedup();
    for policy in policies {
        for code in in_use {
            let grant = match code {
                NativeCode::Cache(path) => policy.write_grant_over(path),
                NativeCode::Compiler(path) => policy.write_grant_over_unexcluded(path),
            };
            if let Some(grant) = grant {
                return Err(code.refusal(grant));
            }
        }
        for folder in &caches {
            let Some(grant) = policy.write_grant_over(folder) else { continue };
            // Only what exists can be excluded.
            create_private_folder(folder).or(Err(RunError::WritableCache(grant)))?;
            *policy = policy.protecting(folder, "the code cache").map_err(RunError::Policy)?;
        }
    }
    let all = in_use.iter().map(NativeCode::path).chain(caches.iter().map(PathBuf::as_path));
    Ok(all.map(real_path).collect())
}
