//! The narrowest path grants for the files that were used. Each lies within a grant that was given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::folders::{self, holds_any};
use super::trace::Use;
use crate::policy::{Access, Authority, Operation, Policy, Request, Rule, Verdict, real_path};

pub(super) struct LearnedPath {
    pub access: Access,
    pub path: PathBuf,
    pub comment: Option<String>,
}

/// Gathers the uses of one holder of grants: the guest with its shell, or one rule's children.
pub(super) struct Paths<'a> {
    given: &'a Policy,
    /// None for the guest's grants.
    rule: Option<&'a Rule>,
    touched: BTreeSet<PathBuf>,
    write: BTreeSet<PathBuf>,
    map: BTreeSet<PathBuf>,
    exec: BTreeSet<PathBuf>,
    read: BTreeSet<PathBuf>,
    read_by_guest: BTreeSet<PathBuf>,
    list: BTreeSet<PathBuf>,
    /// Only looked at, which needs no grant for a folder that leads to one.
    seen: BTreeSet<PathBuf>,
}

impl<'a> Paths<'a> {
    pub fn new(given: &'a Policy, rule: Option<&'a Rule>) -> Self {
        let [touched, write, map, exec, read, read_by_guest, list, seen] = Default::default();
        Self { given, rule, touched, write, map, exec, read, read_by_guest, list, seen }
    }

    /// `child_of` is the rule that the process ran under, if it was not the guest.
    pub fn add(&mut self, used: &Use, child_of: Option<&Rule>) {
        let (access, typed) = match &used.request {
            Request::Write(typed) => (Access::Write, typed),
            Request::Map(typed) => (Access::Map, typed),
            Request::Exec(typed) => (Access::Execute, typed),
            Request::Read(typed) => (Access::Read, typed),
            Request::List(typed) => (Access::List, typed),
            _ => return,
        };
        let Some(typed) = Policy::path_of(typed).map(|path| self.given.cwd().join(path)) else {
            return;
        };
        let real = used.real.clone().unwrap_or_else(|| real_path(&typed));
        if let Some(rule) = child_of {
            match self.given.child_grant(rule, access, &real) {
                // A program of the system's, or the rule's own.
                _ if used.allowed_by == Authority::System => return,
                None => return,
                Some(grant) if std::ptr::eq(grant, &rule.program) => return,
                // A toolchain is granted as one thing, and its files change with its version.
                Some(grant) if grant.access == Access::Execute => {
                    self.exec.insert(grant.real.clone());
                    return;
                }
                Some(_) => {}
            }
        }
        // A name that goes through a link has to be granted beside the file that it leads to.
        let is_plain = !typed.components().any(|part| part == Component::ParentDir);
        let other_name =
            (is_plain && real_path(&typed) == real).then(|| typed.components().collect());
        for path in other_name.into_iter().chain([real]) {
            if child_of.is_none() && access == Access::Read {
                self.read_by_guest.insert(path.clone());
            }
            self.add_path(access, used.operation, path);
        }
    }

    pub fn add_path(&mut self, access: Access, operation: Option<Operation>, path: PathBuf) {
        self.touched.insert(path.clone());
        let only_looks = operation.is_some_and(Operation::only_looks);
        match access {
            Access::Write => self.write.insert(self.to_write(path, operation)),
            _ if only_looks => self.seen.insert(path),
            Access::List if operation == Some(Operation::Open) => self.seen.insert(path),
            Access::List => self.list.insert(path),
            Access::Map => self.map.insert(path),
            Access::Execute => self.exec.insert(path),
            Access::Read => self.read.insert(path),
        };
    }

    /// The folder that holds `path`. The file alone would not do on a run that has to create it.
    fn to_write(&self, path: PathBuf, operation: Option<Operation>) -> PathBuf {
        let stays_in_place = match operation {
            // A new folder such as `out` is granted by itself, to keep the rest of the project out.
            Some(Operation::Create | Operation::MakeFolder) => {
                path.parent() == Some(self.given.cwd())
            }
            Some(Operation::Open | Operation::Change) => true,
            _ => false,
        };
        let mut folders = path.ancestors().skip(usize::from(!stays_in_place));
        let folder = folders.find(|it| it.is_dir()).filter(|it| self.is_given(Access::Write, it));
        folder.unwrap_or(&path).into()
    }

    fn is_given(&self, access: Access, path: &Path) -> bool {
        let real = real_path(path);
        let decision = match self.rule.or(self
            .given
            .shell_rule()
            .map(|rule| &**rule)
            .filter(|_| access == Access::Execute))
        {
            Some(rule) => self.given.decide_for_child(rule, access, &real, &real),
            None => self.given.decide_real(access, &real),
        };
        decision.verdict == Verdict::Allow
    }

    /// With none that another makes needless.
    pub fn narrowest(&self) -> Vec<LearnedPath> {
        // `exec` lets children read a script, but not the guest.
        let is_served = |file: &PathBuf| {
            is_beneath(&self.write, file)
                || self.exec.contains(file) && !self.read_by_guest.contains(file)
        };
        let files = self.read.iter().filter(|file| !is_served(file)).cloned().collect();
        // The project's own folder is where secrets turn up later.
        let may_grant = |folder: &Path| {
            !self.given.cwd().starts_with(folder) && self.is_given(Access::Read, folder)
        };
        let mut comments = folders::mostly_read(&files, &self.list, may_grant);
        let read = files.iter().chain(comments.keys()).cloned().collect();
        let leads_to_a_grant = |path: &Path| {
            let grants = [&self.write, &self.map, &read, &self.list];
            path.is_dir() && grants.iter().any(|paths| holds_any(paths, path))
        };
        let seen = self.seen.iter().filter(|path| !leads_to_a_grant(path));
        let list = self.list.iter().chain(seen).cloned().collect();

        let mut kept: BTreeMap<PathBuf, Vec<Access>> = BTreeMap::new();
        let mut learned = Vec::new();
        for (access, paths) in [
            (Access::Write, &self.write),
            (Access::Map, &self.map),
            (Access::Read, &read),
            (Access::List, &list),
            (Access::Execute, &self.exec),
        ] {
            // A folder sorts before all that is beneath it.
            for path in paths.iter().filter_map(|path| self.nameable(access, path)) {
                let mut held = path.ancestors().filter_map(|above| kept.get(above)).flatten();
                if held.any(|&held| suffices(held, access)) {
                    continue;
                }
                let comment = match access {
                    Access::Write if path.is_dir() => {
                        Some(folders::written_comment(path, &self.touched))
                    }
                    Access::Read => comments.remove(path),
                    _ => None,
                };
                kept.entry(path.into()).or_default().push(access);
                learned.push(LearnedPath { access, path: path.into(), comment });
            }
        }
        learned
    }

    /// A policy can name only what exists, and only in UTF-8. The guest may have changed things since
    /// it used them, so the name is also judged once more.
    fn nameable<'p>(&self, access: Access, path: &'p Path) -> Option<&'p Path> {
        let name = path.ancestors().find(|above| above.to_str().is_some())?;
        (name.exists() && self.is_given(access, name)).then_some(name)
    }
}

/// Whether a grant of `held` makes one of `wanted` in the same place needless.
pub(super) fn suffices(held: Access, wanted: Access) -> bool {
    match wanted {
        Access::Execute => matches!(held, Access::Execute | Access::Write),
        // The guest gets nothing from `exec`.
        _ => held != Access::Execute && held.includes(wanted),
    }
}

fn is_beneath(folders: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|above| folders.contains(above))
}
