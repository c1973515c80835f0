//! A name that is taken out of every grant.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::fstat;

use super::place::file_type;
use super::real::{Followed, follow_links};
use crate::base::mounts::Mounts;
use crate::base::{fd, text};
use crate::policy::spec::origin::{Origin, PolicyError};
use crate::policy::{Access, Decision, PathGrant};

/// It holds for whatever has the name now, for the file that had it at the start, and under every
/// mount that shows either.
#[derive(Clone, Debug)]
pub(crate) struct Exclusion {
    /// `Read` denies all access. `Write` leaves it readable.
    pub denied: Access,
    /// The name as it was typed, made absolute.
    pub name: PathBuf,
    /// Where the name led when the policy loaded, with no links.
    pub real: PathBuf,
    /// For each link that the name went through then, the real path that the name gets if a file or
    /// folder replaces the link.
    pub(in crate::policy) names_at_links: Vec<PathBuf>,
    /// The file that had the name when the policy loaded. None for the match of a pattern.
    pub held: Option<Arc<OwnedFd>>,
    /// False for one that Lockgate added itself: children may start where it cannot be enforced.
    pub is_required: bool,
    pub origin: Origin,
}

impl Exclusion {
    pub(crate) fn new(
        denied: Access,
        typed: &Path,
        base: &Path,
        origin: Origin,
    ) -> Result<Self, PolicyError> {
        let PathGrant { real, held, origin, .. } =
            PathGrant::new(Access::Read, typed, None, base, origin)?;
        Ok(Self { denied, real, held: Some(held), ..Self::of_match(&base.join(typed), origin) })
    }

    /// Excludes the absolute `name` and what it leads to, but holds nothing open.
    pub(super) fn of_match(name: &Path, origin: Origin) -> Self {
        let Followed { real, links } = follow_links(name);
        Self {
            denied: Access::Read,
            name: name.into(),
            real,
            names_at_links: links.into_iter().map(|link| link.with_rest).collect(),
            held: None,
            is_required: true,
            origin,
        }
    }

    /// False for a plain match of a pattern, which is nothing but a name.
    pub(super) fn goes_with_its_file(&self) -> bool {
        self.held.is_some() || !self.names_at_links.is_empty()
    }

    /// Every path that is excluded at this moment, with all that is beneath it. Some may be links, pass
    /// through one, or name nothing.
    pub(crate) fn names_now(&self, mounts: &Mounts) -> Vec<PathBuf> {
        let now = follow_links(&self.name);
        let mut names = vec![self.real.clone(), now.real];
        names.extend_from_slice(&self.names_at_links);
        names.extend(now.links.into_iter().map(|link| link.with_rest));
        let linked =
            self.held.iter().filter(|held| fstat(held).is_ok_and(|stat| stat.st_nlink > 0));
        names.extend(linked.flat_map(fd::location));
        names.sort();
        names.dedup();
        // A filesystem that is mounted inside an excluded folder has other mounts of its own.
        let within = names.iter().flat_map(|name| mounts.points_beneath(name));
        let tops = names.iter().map(PathBuf::as_path).chain(within);
        let elsewhere = Vec::from_iter(tops.flat_map(|top| mounts.aliases(top)));
        [names, elsewhere].concat()
    }

    /// A mask covers one name, so children can still reach the file by any other that is granted.
    pub(crate) fn hard_link_warning(&self) -> Option<String> {
        let stat = fstat(self.held.as_ref()?).ok().filter(|stat| !file_type(stat).is_dir())?;
        (stat.st_nlink > 1).then(|| {
            format!(
                "the excluded file {} ({}) has {} hard links, and children are kept only from this one",
                text::path(&self.real),
                self.origin,
                stat.st_nlink
            )
        })
    }

    /// Whether it stands in the way of `access`.
    pub(super) fn forbids(&self, access: Access) -> bool {
        self.denied == Access::Read || access == Access::Write
    }

    pub(super) fn denial(&self) -> Decision {
        let reason = if self.denied == Access::Read { "it is excluded" } else { "it is read-only" };
        Decision::deny(reason).by(&self.origin)
    }
}
