//! What a policy's exclusions mean for one jail.
//!
//! Landlock can only add rights. So an exclusion above a grant takes the grant away, and one beneath
//! a grant needs a mount over it, which takes a private view.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::sys::stat::fstat;

use crate::base::fd;
use crate::confine::landlock::{Area, covers};
use crate::policy::{Access, Exclusion};

/// What is mounted over a path. A mount point cannot be renamed, replaced or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cover {
    /// The same file or folder, which only holds it in place.
    Pin,
    ReadOnly,
    /// An empty one that nobody may open.
    Mask,
}

#[derive(Default)]
pub(crate) struct Covers {
    /// Each folder comes before what is in it.
    pub by_path: BTreeMap<PathBuf, Cover>,
    /// An exclusion that the user asked for, and that only these mounts enforce.
    pub required_by: Option<String>,
}

impl Covers {
    /// Takes from `areas` what the exclusions take whole, and returns what remains to be covered.
    pub fn new(exclusions: &[Exclusion], areas: &mut Vec<Area>) -> Self {
        let places = || exclusions.iter().flat_map(|it| places_of(it).map(move |path| (it, path)));
        for (exclusion, path) in places() {
            areas.retain(|area| exclusion.denied != Access::Read || !area.path.starts_with(&path));
            for area in areas.iter_mut().filter(|area| area.path.starts_with(&path)) {
                if area.access == Access::Write {
                    area.access = Access::Execute;
                }
            }
        }

        let is_writable =
            |path: &Path| covers(areas.iter().filter(|area| area.access == Access::Write), path);
        let can_be_moved = |path: &&Path| path.parent().is_some_and(is_writable);
        let mut all = Self::default();
        for (exclusion, path) in places() {
            let cover = match exclusion.denied {
                Access::Read => covers(areas.iter(), &path).then_some(Cover::Mask),
                _ => is_writable(&path).then_some(Cover::ReadOnly),
            };
            let on_the_way = exclusion.links.iter().flat_map(|link| link.ancestors());
            let pins = on_the_way.chain(path.ancestors()).filter(can_be_moved);
            for (path, cover) in
                pins.map(|pin| (pin, Cover::Pin)).chain(cover.map(|it| (&*path, it)))
            {
                let known = all.by_path.entry(path.into()).or_insert(cover);
                *known = cover.max(*known);
                if exclusion.is_required {
                    all.required_by.get_or_insert_with(|| exclusion.origin.to_string());
                }
            }
        }
        let masks = all.by_path.clone();
        let is_masked = |folder: &Path| masks.get(folder) == Some(&Cover::Mask);
        all.by_path.retain(|path, _| !path.ancestors().skip(1).any(is_masked));
        all
    }

    /// Whether these covers already do all that `others` would.
    pub fn includes(&self, others: &Self) -> bool {
        others.by_path.iter().all(|(path, cover)| self.by_path.get(path) >= Some(cover))
    }

    /// Whether `path` is masked or read-only.
    pub fn restricts(&self, path: &Path) -> bool {
        path.ancestors().any(|step| self.by_path.get(step).is_some_and(|&it| it != Cover::Pin))
    }
}

/// Its name and, if something outside has moved the file since, the place where that is now.
fn places_of(exclusion: &Exclusion) -> impl Iterator<Item = PathBuf> {
    let is_linked = fstat(&exclusion.held).is_ok_and(|stat| stat.st_nlink > 0);
    let moved =
        fd::location(&exclusion.held).ok().filter(|now| is_linked && *now != exclusion.real);
    [exclusion.real.clone()].into_iter().chain(moved)
}
