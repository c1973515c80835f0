//! The guest's path grants, filed by where they are and by what else they are called.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Once};

use super::real::real_path;
use super::tree::PathTree;
use crate::policy::{Access, PathGrant, Resolved};

/// A grant is known here by its position in the policy's list.
#[derive(Default)]
pub(in crate::policy) struct GrantIndex {
    /// Every grant, by its real path.
    all: PathTree<usize>,
    /// The same, less those that the guest knows only by a new name.
    unrenamed: PathTree<usize>,
    /// The absolute names that are not real paths.
    pub(super) absolute_aliases: PathTree<Alias>,
    /// The relative names that do not lead from the working directory to the same place by their text.
    pub(super) relative_aliases: PathTree<Alias>,
}

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Alias {
    /// A real path that the user named in another way: through a link, or from a policy file's folder.
    Place(PathBuf),
    /// A grant to which `--dir` gave this name.
    Renamed(usize),
}

/// Has the user hear of each of these only once, however often the guest causes it.
pub(in crate::policy) struct Warnings {
    pub(super) replaced_file: Once,
    pub(super) doubtful_write: Once,
}

impl Default for Warnings {
    fn default() -> Self {
        Self { replaced_file: Once::new(), doubtful_write: Once::new() }
    }
}

impl GrantIndex {
    fn new(grants: &[PathGrant], cwd: &Path, shell_cwd: Option<&Path>) -> Self {
        let mut index = Self::default();
        for (number, grant) in grants.iter().enumerate() {
            index.all.insert(&grant.real, number);
            if !grant.is_renamed {
                index.unrenamed.insert(&grant.real, number);
            }
            for name in &grant.spellings {
                if grant.is_renamed {
                    index.add_alias(name, Alias::Renamed(number));
                } else if cwd.join(name) != grant.real {
                    let alias = Alias::Place(grant.real.clone());
                    let from_cwd = name.strip_prefix(cwd).ok();
                    let from_shell_cwd = shell_cwd.zip(from_cwd).map(|(it, rest)| it.join(rest));
                    for name in
                        [&**name].into_iter().chain(from_cwd).chain(from_shell_cwd.as_deref())
                    {
                        index.add_alias(name, alias.clone());
                    }
                }
            }
        }
        // With no grant under a host's name, the guest is not to learn where it works.
        let shell_cwd = shell_cwd.filter(|_| grants.iter().any(|grant| !grant.is_renamed));
        for step in shell_cwd.iter().flat_map(|it| it.ancestors()).filter(|it| it.is_symlink()) {
            // Inside a grant the link itself is followed, as it is at that moment.
            let folder = real_path(step.parent().unwrap_or(step));
            if index.unrenamed.along(&folder).next().is_none() {
                index.add_alias(step, Alias::Place(real_path(step)));
            }
        }
        index
    }

    fn add_alias(&mut self, name: &Path, alias: Alias) {
        match name.has_root() {
            true => self.absolute_aliases.insert(name, alias),
            false => self.relative_aliases.insert(name, alias),
        }
    }

    /// The grants by their real paths.
    pub(super) fn by_place(&self, sees_renamed: bool) -> &PathTree<usize> {
        if sees_renamed { &self.all } else { &self.unrenamed }
    }
}

impl Resolved {
    /// Must follow each change to the path grants or the exclusions.
    pub(in crate::policy) fn index_paths(&mut self) {
        self.index = GrantIndex::new(&self.paths, &self.cwd, self.shell_cwd.as_deref()).into();
        self.forget_exclusions();
    }

    /// Drops all that was worked out from the exclusions and patterns.
    pub(super) fn forget_exclusions(&mut self) {
        self.excluded = Arc::default();
        self.for_children = Arc::default();
    }

    /// The deepest grant that gives `access` to a real path.
    pub(super) fn nearest_grant(
        &self,
        access: Access,
        real: &Path,
        sees_renamed: bool,
    ) -> Option<&PathGrant> {
        let covering = self.index.by_place(sees_renamed).along(real);
        let enough = covering.filter(|&(_, &number)| self.paths[number].access.includes(access));
        let (_, &number) = enough.min_by_key(|&(depth, _)| std::cmp::Reverse(depth))?;
        Some(&self.paths[number])
    }

    /// The grant from whose descriptor a real path is reached: the deepest one that adds a right.
    /// Whoever can rename things in a wider grant then cannot move them into a narrower one.
    pub(super) fn anchor(&self, real: &Path, sees_renamed: bool) -> Option<&PathGrant> {
        let mut adding = smallvec::SmallVec::<[&PathGrant; 4]>::new();
        for (_, &number) in self.index.by_place(sees_renamed).along(real) {
            let grant = &self.paths[number];
            if !adding.iter().any(|wider| wider.access.includes(grant.access)) {
                adding.push(grant);
            }
        }
        adding.pop()
    }
}

/// The shell's name for the working directory `cwd`, if it differs by passing through a link.
pub(in crate::policy) fn shell_name_of(cwd: &Path) -> Option<PathBuf> {
    let name = PathBuf::from(std::env::var_os("PWD")?);
    let is_plain = name.has_root() && !name.components().any(|it| it == Component::ParentDir);
    // A program that changes its directory leaves the variable as it was.
    (is_plain && name != cwd && real_path(&name) == cwd).then_some(name)
}
