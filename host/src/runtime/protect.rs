//! Keeps guests from writing compiled code, which a later run would execute unchecked.

use std::path::PathBuf;

use super::cache::create_private_folder;
use super::engine::Runtime;
use super::report::RunError;
use crate::policy::{Policy, real_path};

/// Refuses a `policy` that could write the cache that `runtime` uses. The folders that other runs
/// use by default are taken out of its grants. Returns that policy, and all of those folders.
pub(crate) fn protect_caches(
    runtime: &Runtime,
    policy: &Policy,
    has_approver: bool,
) -> Result<(Policy, Vec<PathBuf>), RunError> {
    let mut policy = policy.clone();
    if !has_approver && policy.writable().next().is_none() {
        return Ok((policy, Vec::new()));
    }
    let in_use = &runtime.settings().cache_dir;
    let candidates = [in_use.clone(), Runtime::default_cache_dir(), Runtime::standard_cache_dir()];
    let mut folders = Vec::from_iter(candidates.into_iter().flatten());
    folders.dedup();
    for folder in &folders {
        let Some(grant) = policy.write_grant_over(folder) else { continue };
        // Only what exists can be excluded.
        if in_use.as_ref() == Some(folder) || create_private_folder(folder).is_err() {
            return Err(RunError::WritableCache(grant));
        }
        policy = policy.protecting(folder, "the code cache").map_err(RunError::Policy)?;
    }
    Ok((policy, folders.iter().map(|folder| real_path(folder)).collect()))
}
