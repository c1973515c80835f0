//! Exclusions by pattern.
//!
//! The guest's resolver tests each name against the patterns. A child's view can only cover what
//! exists, so before each child starts, a search turns the matches into ordinary exclusions.

mod pattern;
mod search;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(crate) use pattern::HidePattern;
pub(super) use search::counts_as_folder;
use search::{Match, Scans};

use super::grant::{bytes, is_within};
use super::real::real_path;
use crate::base::error::{Doing, Result};
use crate::base::lock::lock;
use crate::base::mounts::Mounts;
use crate::base::{fd, text};
use crate::policy::{Exclusion, Policy, Resolved};

/// The patterns of one policy file, or those that were given in code.
#[derive(Debug)]
pub(crate) struct Hiding {
    /// The real path of the folder at which they start.
    pub base: PathBuf,
    /// The folder that had that path when the policy loaded.
    held: OwnedFd,
    /// There is at least one.
    pub patterns: Vec<HidePattern>,
    scans: Mutex<Scans>,
    /// The matching links that the latest search found, which hide their targets from the guest too.
    links: Mutex<Option<Arc<[Exclusion]>>>,
}

/// A folder in which patterns hold: their base, or where another mount shows it or a part of it.
#[derive(Debug)]
pub(super) struct Region {
    hiding: Arc<Hiding>,
    folder: PathBuf,
    /// The path from the base to what `folder` shows.
    from_base: PathBuf,
}

/// The policy that children were last given, and the matches that it excludes.
pub(in crate::policy) type LastForChildren = Mutex<Option<(Vec<Vec<Match>>, Policy)>>;

impl Hiding {
    pub(in crate::policy) fn new(base: &Path, patterns: Vec<HidePattern>) -> io::Result<Self> {
        let (base, held) = (real_path(base), fd::pin(base)?);
        Ok(Self { base, held, patterns, scans: Mutex::default(), links: Mutex::default() })
    }

    /// The matching links that are known. If no child has needed a search, only the top of the tree is
    /// searched, so that a guest does not wait for a large one.
    pub(super) fn links(&self) -> io::Result<Arc<[Exclusion]>> {
        let mut links = lock(&self.links);
        if let Some(known) = &*links {
            return Ok(known.clone());
        }
        let found = search::near_the_top(self)?;
        Ok(links.insert(self.links_among(&found)).clone())
    }

    fn search(&self) -> io::Result<Vec<Match>> {
        // Children's grants would follow the folder, to where nothing is searched.
        if !fd::same_file(fd::pin(&self.base)?, &self.held) {
            return Err(io::Error::other(format!("{} was replaced", text::path(&self.base))));
        }
        let mut scans = lock(&self.scans);
        let found = search::everywhere(self, &mut scans)?;
        *lock(&self.links) = Some(self.links_among(&found));
        Ok(found)
    }

    fn links_among(&self, matches: &[Match]) -> Arc<[Exclusion]> {
        matches.iter().filter(|it| it.target.is_some()).map(|it| self.exclusion(it)).collect()
    }

    fn exclusion(&self, found: &Match) -> Exclusion {
        Exclusion::of_match(&found.path, self.patterns[found.pattern].origin.clone())
    }

    pub(super) fn regions(self: &Arc<Self>, mounts: &Mounts) -> Vec<Region> {
        let region = |(folder, shown): (PathBuf, PathBuf)| {
            let from_base = shown.strip_prefix(&self.base).ok()?.into();
            Some(Region { hiding: self.clone(), folder, from_base })
        };
        let filesystems = [&*self.base].into_iter().chain(mounts.points_beneath(&self.base));
        let elsewhere = filesystems.flat_map(|top| mounts.views(top));
        let own = (self.base.clone(), self.base.clone());
        [own].into_iter().chain(elsewhere).filter_map(region).collect()
    }

    /// The pattern that matches the file at `real` itself, which is at `from_base` beneath the base.
    fn matching(&self, from_base: &[u8], real: &Path, is_dir: impl Fn() -> bool) -> Option<usize> {
        self.patterns.iter().position(|pattern| pattern.matches(from_base, real, &is_dir))
    }
}

impl Region {
    /// The pattern that hides `real` or a folder above it. The paths that are at most `cleared` bytes
    /// long are known not to match.
    pub fn hiding(
        &self,
        real: &Path,
        cleared: usize,
        is_dir: impl Fn() -> bool,
    ) -> Option<&HidePattern> {
        if !is_within(real, &self.folder) {
            return None;
        }
        let from_base: PathBuf =
            self.from_base.iter().chain(real.strip_prefix(&self.folder).ok()?).collect();
        let is_news = |step: &Path| bytes(step).len() > cleared;
        // The folders above the top of a mount have no path here, so they share that top's.
        let in_region = real.ancestors().take_while(|step| is_within(step, &self.folder));
        let steps = from_base.ancestors().zip(in_region.chain(std::iter::repeat(&*self.folder)));
        let mut steps = steps.take_while(|(name, step)| !bytes(name).is_empty() && is_news(step));
        let number = steps.find_map(|(name, step)| {
            let is_above = bytes(name).len() < bytes(&from_base).len();
            self.hiding.matching(bytes(name), step, || is_above || is_dir())
        });
        Some(&self.hiding.patterns[number?])
    }

    /// A pattern, if its base or a mount of it is `real` or lies beneath it.
    pub fn starting_within(&self, real: &Path) -> Option<&HidePattern> {
        self.hiding.patterns.first().filter(|_| is_within(&self.folder, real))
    }

    pub fn holds(&self, real: &Path) -> bool {
        is_within(real, &self.folder)
    }
}

/// The pattern that matches something in the folder `from`, or would once that had moved to `to`.
pub(super) fn matching_within<'a>(
    regions: &'a [Region],
    from: &Path,
    to: &Path,
) -> io::Result<Option<&'a HidePattern>> {
    let regions = Vec::from_iter(regions.iter().filter(|it| it.holds(from) || it.holds(to)));
    let at_either = |rest: &Path, is_dir: bool| {
        [from, to].into_iter().find_map(|top| {
            let real: PathBuf = top.iter().chain(rest).collect();
            let cleared = real.parent().map_or(0, |folder| bytes(folder).len());
            regions.iter().find_map(|region| region.hiding(&real, cleared, || is_dir))
        })
    };
    match at_either(Path::new(""), true) {
        None if !regions.is_empty() => search::first_beneath(from, at_either),
        found => Ok(found),
    }
}

impl Policy {
    pub(crate) fn hidings(&self) -> &[Arc<Hiding>] {
        &self.0.hidings
    }

    /// Its exclusions, and what its patterns match now. If that cannot be told, their whole folders.
    pub(crate) fn exclusions_and_matches(&self) -> Vec<Exclusion> {
        let whole = |it: &Arc<Hiding>| Exclusion::of_match(&it.base, it.patterns[0].origin.clone());
        match self.with_matches_excluded() {
            Ok(policy) => policy.exclusions().into(),
            Err(_) => {
                self.exclusions().iter().cloned().chain(self.0.hidings.iter().map(whole)).collect()
            }
        }
    }

    /// This policy for a child that starts now: in place of its patterns, it excludes what they match.
    /// It is the same policy as last time for as long as the matches are the same.
    pub(crate) fn with_matches_excluded(&self) -> Result<Self> {
        if self.0.hidings.is_empty() || !self.confines_children() {
            return Ok(self.clone());
        }
        let search = |hiding: &Arc<Hiding>| {
            let origin = &hiding.patterns[0].origin;
            hiding.search().doing(format_args!("cannot find what is hidden ({origin})"))
        };
        let matches = self.0.hidings.iter().map(search).collect::<Result<Vec<_>>>()?;
        let mut last = lock(&self.0.for_children);
        if let Some((_, policy)) = last.as_ref().filter(|(earlier, _)| *earlier == matches) {
            return Ok(policy.clone());
        }
        let mut resolved = Resolved { hidings: Vec::new(), ..Resolved::clone(&self.0) };
        for (hiding, matches) in self.0.hidings.iter().zip(&matches) {
            let existing = matches.iter().filter(|it| !it.dangles);
            resolved.exclusions.extend(existing.map(|it| hiding.exclusion(it)));
        }
        resolved.forget_exclusions();
        Ok(last.insert((matches, Self(resolved.into()))).1.clone())
    }
}
