//! What a policy's exclusions mean for one jail.
//!
//! Landlock can only add rights. So an exclusion above a grant takes the grant away, and one beneath
//! a grant needs a mount over it, which takes a private view.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::base::error::{Doing, Result};
use crate::base::mounts::Mounts;
use crate::base::text;
use crate::confine::landlock::Area;
use crate::confine::sys::identity::FileId;
use crate::policy::{Access, Exclusion, follow_links};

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
    /// The links that excluded names pass through. A change to one gives a name another file.
    pub links: BTreeSet<PathBuf>,
    /// An exclusion that the user asked for, and that only these mounts enforce.
    pub required_by: Option<String>,
    /// The mounts that all this was worked out from. None if a later mount could uncover nothing.
    pub mounts: Option<Mounts>,
}

/// Where one exclusion is at this moment. These are real paths.
struct Whereabouts<'a> {
    exclusion: &'a Exclusion,
    places: BTreeSet<PathBuf>,
    links: BTreeSet<PathBuf>,
}

/// What Landlock allows at a path. It ties a grant to a file, under whichever mount that is reached.
struct Grants {
    /// Whether each granted file or folder is writable.
    by_file: HashMap<FileId, bool>,
    /// The same for the paths that have been looked at. None where nothing is granted.
    by_path: HashMap<PathBuf, Option<bool>>,
}

impl Covers {
    /// Takes from `areas` what the exclusions take whole, and returns what remains to be covered.
    pub fn new(exclusions: &[Exclusion], areas: &mut Vec<Area>) -> Result<Self> {
        let mut all = Self::default();
        if exclusions.is_empty() {
            return Ok(all);
        }
        let mounts = Mounts::read().doing("cannot read the list of mounts")?;
        let found = Vec::from_iter(exclusions.iter().map(|it| Whereabouts::of(it, &mounts)));
        found.iter().for_each(|it| it.narrow(areas));
        let mut grants = Grants::new(areas)?;
        for it in &found {
            let doing = format!("cannot exclude {}", text::path(&it.exclusion.name));
            all.add(it, &mut grants).doing(doing)?;
        }
        let masks = all.by_path.clone();
        let is_masked = |folder: &Path| masks.get(folder) == Some(&Cover::Mask);
        all.by_path.retain(|path, _| !path.ancestors().skip(1).any(is_masked));
        let matters = !all.by_path.is_empty() || exclusions.iter().any(|it| it.is_required);
        all.mounts = matters.then_some(mounts);
        Ok(all)
    }

    fn add(&mut self, found: &Whereabouts<'_>, grants: &mut Grants) -> io::Result<()> {
        let Whereabouts { exclusion, places, links } = found;
        let cover_for = |is_writable: bool| match exclusion.denied {
            Access::Read => Some(Cover::Mask),
            _ => is_writable.then_some(Cover::ReadOnly),
        };
        let mut needed = Vec::new();
        for place in places {
            needed.extend(grants.at(place)?.and_then(cover_for).map(|cover| (&**place, cover)));
        }
        for link in links {
            // A file that took the link's place would have the excluded name.
            needed.extend(grants.at(link)?.and_then(cover_for).map(|_| (&**link, Cover::Pin)));
        }
        for step in places.iter().chain(links).flat_map(|path| path.ancestors()) {
            if let Some(folder) = step.parent()
                && grants.at(folder)? == Some(true)
            {
                needed.push((step, Cover::Pin));
            }
        }
        if exclusion.is_required && !needed.is_empty() {
            self.required_by.get_or_insert_with(|| exclusion.origin.to_string());
        }
        for (path, cover) in needed {
            let known = self.by_path.entry(path.into()).or_insert(cover);
            *known = cover.max(*known);
        }
        self.links.extend(links.iter().cloned());
        Ok(())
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

impl<'a> Whereabouts<'a> {
    fn of(exclusion: &'a Exclusion, mounts: &Mounts) -> Self {
        let (mut places, mut links) = (BTreeSet::new(), BTreeSet::new());
        for name in exclusion.names_now(mounts) {
            let followed = follow_links(&name);
            links.extend(followed.links.into_iter().map(|link| link.real));
            places.insert(followed.real);
        }
        // A place that the name once led to may have gone. Where it leads now must be there, since
        // nothing can be mounted on a missing name and a child could create it.
        let now = follow_links(&exclusion.name).real;
        let is_missing = |place: &PathBuf| FileId::at(place) == Err(Errno::ENOENT);
        if !is_missing(&now) {
            places.retain(|place| !is_missing(place));
        }
        Self { exclusion, places, links }
    }

    fn narrow(&self, areas: &mut Vec<Area>) {
        let is_within = |area: &Area| self.places.iter().any(|place| area.path.starts_with(place));
        areas.retain(|area| self.exclusion.denied != Access::Read || !is_within(area));
        for area in areas.iter_mut().filter(|it| it.access == Access::Write && is_within(it)) {
            area.access = Access::Execute;
        }
    }
}

impl Grants {
    fn new(areas: &[Area]) -> Result<Self> {
        let mut by_file = HashMap::new();
        for area in areas {
            let id = area.file().and_then(FileId::of).doing(text::path(&area.path))?;
            *by_file.entry(id).or_default() |= area.access == Access::Write;
        }
        Ok(Self { by_file, by_path: HashMap::new() })
    }

    /// None if no grant covers `path`, and otherwise whether one lets it be written.
    fn at(&mut self, path: &Path) -> nix::Result<Option<bool>> {
        if let Some(&known) = self.by_path.get(path) {
            return Ok(known);
        }
        let above = path.parent().map(|folder| self.at(folder)).transpose()?.flatten();
        let own = match FileId::at(path) {
            Ok(id) => self.by_file.get(&id).copied(),
            // What the host cannot reach by this path, no child can.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => None,
            Err(errno) => return Err(errno),
        };
        self.by_path.insert(path.into(), above.max(own));
        Ok(above.max(own))
    }
}
