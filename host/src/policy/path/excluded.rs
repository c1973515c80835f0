//! What a policy's exclusions cover at this moment.
//!
//! Something outside can replace an excluded file, point a link elsewhere or add a mount. So each
//! decision first checks that every name still leads to the same file, and that no mount has changed.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Stat, fstat, lstat, stat};

use super::grant::is_within;
use super::place::{Identity, identity};
use super::real::follow_links;
use super::request::{Operation, PathRequest};
use crate::base::lock::lock;
use crate::base::mounts::Mounts;
use crate::policy::{Access, Decision, Exclusion, Resolved};

/// Each `usize` here is a position in `exclusions`.
#[derive(Debug, Default)]
pub(crate) struct Excluded {
    exclusions: Vec<Exclusion>,
    /// The file that each exclusion's name leads to, if any.
    named_files: Vec<Option<Identity>>,
    /// The excluded paths.
    names: Vec<(PathBuf, usize)>,
    /// The excluded files and folders, each with one of `names`. A hard link, or a filesystem that
    /// ignores case, can give them others.
    files: HashMap<Identity, (PathBuf, usize)>,
    /// The folders and links that lead to one of `names`.
    approaches: HashMap<Identity, usize>,
}

/// What was found last, and the mounts that it was found under.
pub(in crate::policy) type LastFound = Mutex<(Arc<Excluded>, Option<Mounts>)>;

impl Resolved {
    pub(super) fn excluded_now(&self) -> io::Result<Arc<Excluded>> {
        let named_files = Vec::from_iter(self.exclusions.iter().map(named_file));
        let (last, last_mounts) = &mut *lock(&self.excluded);
        if self.exclusions.is_empty() {
            return Ok(last.clone());
        }
        let (have_changed, mounts) = match last_mounts.take() {
            Some(mut mounts) => (mounts.refresh()?, mounts),
            None => (true, Mounts::read()?),
        };
        // Where a name leads nowhere, nothing would tell that a link in it has changed.
        if have_changed || named_files != last.named_files || named_files.contains(&None) {
            *last = Excluded::find(&self.exclusions, named_files, &mounts).into();
        }
        *last_mounts = Some(mounts);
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
            Err(error) => Some(unknown_mounts(&error)),
        }
    }
}

impl Excluded {
    fn find(exclusions: &[Exclusion], named_files: Vec<Option<Identity>>, mounts: &Mounts) -> Self {
        let mut all = Self { exclusions: exclusions.into(), named_files, ..Self::default() };
        for (number, exclusion) in exclusions.iter().enumerate() {
            let names = exclusion.names_now(mounts);
            let now = follow_links(&exclusion.name);
            let links = now.links.iter().map(|link| &link.real);
            for step in names.iter().chain(links).flat_map(|path| path.ancestors()) {
                all.approaches.extend(lstat(step).map(|stat| (identity(&stat), number)));
            }
            all.names.extend(names.into_iter().map(|name| (name, number)));

            let first = fstat(&exclusion.held).ok().map(|stat| identity(&stat));
            for (file, name) in [(first, &exclusion.real), (all.named_files[number], &now.real)] {
                // If two exclusions are hard links to one file, the stricter one names it.
                let is_stricter = |file: &Identity| {
                    exclusion.denied == Access::Read || !all.files.contains_key(file)
                };
                if let Some(file) = file.filter(is_stricter) {
                    all.files.insert(file, (name.clone(), number));
                }
            }
        }
        all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.exclusions.is_empty()
    }

    /// Whether the real path may not be read, and so is left out of listings.
    pub fn hides(&self, real: &Path) -> bool {
        self.covering(Access::Read, real).is_some()
    }

    pub(super) fn denial(&self, access: Access, real: &Path) -> Option<Decision> {
        self.covering(access, real).map(Exclusion::denial)
    }

    fn covering(&self, access: Access, real: &Path) -> Option<&Exclusion> {
        let covering = self.names.iter().filter(|(name, _)| is_within(real, name));
        covering.map(|&(_, number)| &self.exclusions[number]).find(|it| it.forbids(access))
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
        if let Some(denial) = self.denial(request.access, real) {
            return Some(denial);
        }
        // A link in place of a folder that has gone would give the name to a file of the guest's.
        let redirects = request.operation == Operation::LinkTo && stat.is_none();
        if !redirects && !request.operation.displaces() {
            return None;
        }
        let by_name = self.names.iter().find(|(name, _)| is_within(name, real));
        let by_identity = || self.approaches.get(&identity(stat?));
        let exclusion =
            &self.exclusions[*by_name.map(|(_, number)| number).or_else(by_identity)?];
        Some(Decision::deny("it leads to an excluded path, so it must stay").by(&exclusion.origin))
    }
}

fn named_file(exclusion: &Exclusion) -> Option<Identity> {
    stat(&exclusion.name).ok().map(|stat| identity(&stat))
}

pub(super) fn unknown_mounts(error: &io::Error) -> Decision {
    Decision::deny(format!("the mounts that could show an exclusion cannot be read: {error}"))
}
