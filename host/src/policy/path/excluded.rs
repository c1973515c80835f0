//! What a policy's exclusions and patterns cover at this moment.
//!
//! Something outside can replace an excluded file, point a link elsewhere or add a mount. So each
//! decision first checks that every name still leads to the same file, and that no mount has changed.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Stat, fstat, lstat, stat};

use super::hide::{self, HidePattern, Region, counts_as_folder};
use super::place::{Identity, file_type, identity};
use super::real::follow_links;
use super::request::{Operation, PathRequest};
use super::tree::PathTree;
use crate::base::lock::lock;
use crate::base::mounts::Mounts;
use crate::policy::{Access, Decision, Exclusion, Resolved};

/// Each `usize` here is a position in `exclusions`.
#[derive(Debug, Default)]
pub(crate) struct Excluded {
    /// The policy's own, and then those in `matching_links`.
    exclusions: Vec<Exclusion>,
    /// For each set of patterns, the links that were known to match.
    matching_links: Vec<Arc<[Exclusion]>>,
    /// The file that each name leads to, if any, for the exclusions that go with their file.
    named_files: Vec<(usize, Option<Identity>)>,
    /// The excluded paths.
    names: PathTree<usize>,
    /// The excluded files and folders, each with one of `names`. A hard link, or a filesystem that
    /// ignores case, can give them others.
    files: HashMap<Identity, (PathBuf, usize)>,
    /// The folders and links that lead to one of `names`.
    approaches: HashMap<Identity, usize>,
    regions: Vec<Region>,
}

/// What was found last, and the mounts that it was found under.
pub(in crate::policy) type LastFound = Mutex<(Arc<Excluded>, Option<Mounts>)>;

impl Resolved {
    pub(super) fn excluded_now(&self) -> io::Result<Arc<Excluded>> {
        if self.exclusions.is_empty() && self.hidings.is_empty() {
            return Ok(lock(&self.excluded).0.clone());
        }
        let links = self.hidings.iter().map(|it| it.links()).collect::<io::Result<Vec<_>>>()?;
        let find = |mounts: &Mounts| Arc::new(Excluded::find(self, links.clone(), mounts));
        let last = {
            let (last, last_mounts) = &mut *lock(&self.excluded);
            let (have_changed, mounts) = match last_mounts.take() {
                Some(mut mounts) => (mounts.refresh()?, mounts),
                None => (true, Mounts::read()?),
            };
            if have_changed {
                *last = find(&mounts);
            }
            *last_mounts = Some(mounts);
            last.clone()
        };
        // No lock is held for these lookups, so that workers do not wait for one another.
        if last.is_current(&links) {
            return Ok(last);
        }
        let (last, mounts) = &mut *lock(&self.excluded);
        *last = find(mounts.as_ref().ok_or(io::ErrorKind::Interrupted)?);
        Ok(last.clone())
    }

    /// The denial, if an exclusion keeps `access` from a real path.
    pub(in crate::policy) fn exclusion_denial(
        &self,
        access: Access,
        real: &Path,
    ) -> Option<Decision> {
        match self.excluded_now() {
            Ok(excluded) => excluded.denial(access, real),
            Err(error) => Some(unknown_exclusions(&error)),
        }
    }
}

impl Excluded {
    fn find(policy: &Resolved, matching_links: Vec<Arc<[Exclusion]>>, mounts: &Mounts) -> Self {
        let of_links = matching_links.iter().flat_map(|links| links.iter());
        let exclusions = Vec::from_iter(policy.exclusions.iter().chain(of_links).cloned());
        let regions = policy.hidings.iter().flat_map(|hiding| hiding.regions(mounts)).collect();
        let mut all = Self { matching_links, regions, ..Self::default() };
        for (number, exclusion) in exclusions.iter().enumerate() {
            all.add(number, exclusion, mounts);
        }
        Self { exclusions, ..all }
    }

    fn add(&mut self, number: usize, exclusion: &Exclusion, mounts: &Mounts) {
        // This comes first, so that a change during the rest is noticed by the next decision.
        let named = named_file(exclusion);
        let names = exclusion.names_now(mounts);
        names.iter().for_each(|name| self.names.insert(name, number));
        if !exclusion.goes_with_its_file() {
            return;
        }
        self.named_files.push((number, named));
        let now = follow_links(&exclusion.name);
        let links = now.links.iter().map(|link| &link.real);
        for step in names.iter().chain(links).flat_map(|path| path.ancestors()) {
            self.approaches.extend(lstat(step).map(|stat| (identity(&stat), number)));
        }
        let first = exclusion.held.as_ref().and_then(|held| Some(identity(&fstat(held).ok()?)));
        for (file, name) in [(first, &exclusion.real), (named, &now.real)] {
            // If two exclusions are hard links to one file, the stricter one names it.
            let is_stricter = |file: &Identity| {
                exclusion.denied == Access::Read || !self.files.contains_key(file)
            };
            if let Some(file) = file.filter(is_stricter) {
                self.files.insert(file, (name.clone(), number));
            }
        }
    }

    fn is_current(&self, matching_links: &[Arc<[Exclusion]>]) -> bool {
        // Where a name leads nowhere, nothing would tell that a link in it has changed.
        let leads_alike = |&(number, file): &(usize, Option<Identity>)| {
            file.is_some() && file == named_file(&self.exclusions[number])
        };
        matching_links.iter().zip(&self.matching_links).all(|(now, then)| Arc::ptr_eq(now, then))
            && self.named_files.iter().all(leads_alike)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.exclusions.is_empty() && self.regions.is_empty()
    }

    /// Whether the real path may not be read, and so is left out of listings. The paths on the way to
    /// it that are at most `cleared` bytes long are known to match no pattern.
    pub fn hides(&self, real: &Path, cleared: usize) -> bool {
        self.covering(Access::Read, real).is_some()
            || self.pattern(real, cleared, || is_folder(real)).is_some()
    }

    pub(super) fn denial(&self, access: Access, real: &Path) -> Option<Decision> {
        let hidden = self.pattern(real, 0, || is_folder(real)).map(HidePattern::denial);
        hidden.or_else(|| self.covering(access, real).map(Exclusion::denial))
    }

    fn covering(&self, access: Access, real: &Path) -> Option<&Exclusion> {
        let mut covering = self.names.along(real).map(|(_, &number)| &self.exclusions[number]);
        covering.find(|it| it.forbids(access))
    }

    fn pattern(
        &self,
        real: &Path,
        cleared: usize,
        is_dir: impl Fn() -> bool,
    ) -> Option<&HidePattern> {
        self.regions.iter().find_map(|region| region.hiding(real, cleared, &is_dir))
    }

    /// The excluded name of the file at `real`, if `real` is another that would get round the exclusion.
    pub(super) fn own_name(&self, real: &Path, stat: &Stat) -> Option<&Path> {
        let (name, number) = self.files.get(&identity(stat))?;
        self.covering(self.exclusions[*number].denied, real).is_none().then_some(name)
    }

    pub(super) fn has_file(&self, stat: &Stat) -> bool {
        self.files.contains_key(&identity(stat))
    }

    /// The denial, if an exclusion stands in the way of `request` at `real`. `stat` is what is there.
    pub(super) fn forbidding(
        &self,
        request: &PathRequest<'_>,
        real: &Path,
        stat: Option<&Stat>,
    ) -> Option<Decision> {
        let operation = request.operation;
        let as_folder =
            (operation == Operation::MakeFolder).then(|| self.pattern(real, 0, || true));
        let denial = as_folder.flatten().map(HidePattern::denial);
        if let Some(denial) = denial.or_else(|| self.denial(request.access, real)) {
            return Some(denial);
        }
        // A link in place of a folder that has gone would give the name to a file of the guest's.
        let redirects = operation == Operation::LinkTo && stat.is_none();
        if !redirects && !operation.displaces() {
            return None;
        }
        let by_identity = || self.approaches.get(&identity(stat?));
        let origin = match self.names.any_within(real).or_else(by_identity) {
            Some(&number) => &self.exclusions[number].origin,
            None => &self.regions.iter().find_map(|region| region.starting_within(real))?.origin,
        };
        Some(Decision::deny("it leads to an excluded path, so it must stay").by(origin))
    }

    /// The denial, if the folder `from` holds something that is hidden, or that would be at `to`.
    pub fn forbidding_move(&self, from: &Path, to: &Path) -> Option<Decision> {
        match hide::matching_within(&self.regions, from, to) {
            Ok(pattern) => {
                let denial = Decision::deny(
                    "something in that folder is hidden, or would be after the move",
                );
                Some(denial.by(&pattern?.origin))
            }
            Err(error) => Some(unknown_exclusions(&error)),
        }
    }
}

fn named_file(exclusion: &Exclusion) -> Option<Identity> {
    stat(&exclusion.name).ok().map(|stat| identity(&stat))
}

fn is_folder(real: &Path) -> bool {
    lstat(real).is_ok_and(|stat| counts_as_folder(file_type(&stat)))
}

pub(super) fn unknown_exclusions(error: &io::Error) -> Decision {
    Decision::deny(format!("what is excluded there cannot be told: {error}"))
}
