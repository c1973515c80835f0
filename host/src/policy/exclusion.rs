//! Files and folders that are taken out of every grant.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::origin::{Origin, PolicyError};
use super::{Access, PathGrant};

#[derive(Clone, Debug)]
pub(crate) struct Exclusion {
    /// `Read` denies all access. `Write` leaves it readable.
    pub denied: Access,
    /// Where it was when the policy loaded, with no links.
    pub real: PathBuf,
    /// The links that the path as typed went through. Replacing one would give its name a new file.
    pub links: Vec<PathBuf>,
    pub held: Arc<OwnedFd>,
    pub is_dir: bool,
    /// False for one that Lockgate added itself: children may start where it cannot be enforced.
    pub is_required: bool,
    pub origin: Origin,
}

impl Exclusion {
    pub(super) fn new(
        denied: Access,
        typed: &Path,
        base: &Path,
        origin: Origin,
    ) -> Result<Self, PolicyError> {
        let PathGrant { real, held, is_dir, origin, .. } =
            PathGrant::new(Access::Read, typed, None, base, origin)?;
        let links = links_on_the_way(&base.join(typed));
        Ok(Self { denied, real, links, held, is_dir, is_required: true, origin })
    }
}

/// Where each link is that resolving `path` follows. The path is known to resolve, so this ends.
fn links_on_the_way(path: &Path) -> Vec<PathBuf> {
    let follow = |step: &Path| {
        let target = step.read_link().ok()?;
        let folder = step.parent()?.canonicalize().ok()?;
        let mut links = links_on_the_way(&folder.join(target));
        links.push(folder.join(step.file_name()?));
        Some(links)
    };
    path.ancestors().filter_map(follow).flatten().collect()
}
