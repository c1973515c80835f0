//! Files and folders that are taken out of every grant.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::place::{Guarded, identity};
use crate::policy::spec::origin::{Origin, PolicyError};
use crate::policy::{Access, PathGrant};

#[derive(Clone, Debug)]
pub(crate) struct Exclusion {
    /// `Read` denies all access. `Write` leaves it readable.
    pub denied: Access,
    /// Where it was when the policy loaded, with no links.
    pub real: PathBuf,
    /// The links that the path as typed went through. Replacing one would give its name a new file.
    pub links: Vec<PathBuf>,
    pub held: Arc<OwnedFd>,
    /// False for one that Lockgate added itself: children may start where it cannot be enforced.
    pub is_required: bool,
    pub origin: Origin,
}

impl Exclusion {
    pub fn new(
        denied: Access,
        typed: &Path,
        base: &Path,
        origin: Origin,
    ) -> Result<Self, PolicyError> {
        let PathGrant { real, held, origin, .. } =
            PathGrant::new(Access::Read, typed, None, base, origin)?;
        let links = links_on_the_way(&base.join(typed));
        Ok(Self { denied, real, links, held, is_required: true, origin })
    }

    /// Neither these nor any folder above them may be renamed or removed.
    pub(super) fn guarded_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().chain([&self.real])
    }
}

pub(crate) fn guarded(exclusions: &[Exclusion]) -> Arc<Guarded> {
    let paths = exclusions.iter().flat_map(Exclusion::guarded_paths).flat_map(|it| it.ancestors());
    let identify = |path: &Path| Some((identity(&rustix::fs::lstat(path).ok()?), path.to_owned()));
    let mut guarded = Guarded::from_iter(paths.filter_map(identify));
    // If two exclusions are hard links to one file, the stricter one names it.
    let strict = exclusions.iter().filter(|exclusion| exclusion.denied == Access::Read);
    guarded.extend(strict.filter_map(|exclusion| identify(&exclusion.real)));
    guarded.into()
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
