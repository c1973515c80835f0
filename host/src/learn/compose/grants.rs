//! The keys that the top of a policy and its rules have in common.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::composer::Composer;
use crate::learn::paths::known::Managed;
use crate::learn::paths::{LearnedPath, suffices};
use crate::learn::trace::Use;
use crate::policy::net::{Destination, Host, LOCALHOST, LOOPBACK, Scope};
use crate::policy::spec::{List, RuleSpec, Spec};
use crate::policy::{Access, Request, Rule, SearchPath, real_path, with_slash};

/// The lists of paths in one table of a policy, each with the access that it grants.
pub(super) type PathLists<'s> = Vec<(Access, &'s mut List<PathBuf>)>;

pub(super) fn shared_lists(spec: &mut Spec) -> PathLists<'_> {
    let Spec { read, list, map, write, exec, .. } = spec;
    vec![
        (Access::Read, read),
        (Access::List, list),
        (Access::Map, map),
        (Access::Write, write),
        (Access::Execute, exec),
    ]
}

pub(super) fn rule_lists(rule: &mut RuleSpec) -> PathLists<'_> {
    let RuleSpec { read, list, write, exec, .. } = rule;
    vec![
        (Access::Read, read),
        (Access::List, list),
        (Access::Write, write),
        (Access::Execute, exec),
    ]
}

impl Composer<'_> {
    /// Those of `learned` that `lists` do not grant yet.
    pub fn not_granted_by<'l>(
        &self,
        lists: &PathLists<'_>,
        learned: impl IntoIterator<Item = &'l LearnedPath>,
    ) -> Vec<&'l LearnedPath> {
        let mut held: HashMap<PathBuf, Vec<Access>> = HashMap::new();
        for (access, list) in lists {
            for path in list.iter().map(|it| self.paths.base.join(&it.value)) {
                held.entry(real_path(&path)).or_default().push(*access);
                held.entry(path).or_default().push(*access);
            }
        }
        let is_held = |new: &LearnedPath| {
            let mut above = new.path.ancestors().filter_map(|folder| held.get(folder)).flatten();
            above.any(|access| suffices(*access, new.access))
        };
        learned.into_iter().filter(|new| !is_held(new)).collect()
    }

    /// Leaves out what `lists` grant already.
    pub fn add_paths<'l>(
        &mut self,
        lists: PathLists<'_>,
        learned: impl IntoIterator<Item = &'l LearnedPath>,
    ) {
        let missing = self.not_granted_by(&lists, learned);
        for (access, list) in lists {
            for new in missing.iter().filter(|new| new.access == access) {
                let spelled = self.paths.spell(&new.path);
                if access == Access::Execute && !self.paths.is_in_project(&new.path) {
                    let comment =
                        "A toolchain outside the project. Another machine may have it elsewhere.";
                    self.comments.on_item(access.name(), &[&spelled], comment);
                } else if let Some(comment) = &new.comment {
                    self.comments.on_item(access.name(), &[&spelled], comment);
                }
                list.push(PathBuf::from(spelled).into());
            }
        }
    }

    pub fn add_net<'u>(
        &self,
        list: &mut List<String>,
        rule: Option<&Rule>,
        uses: impl Iterator<Item = &'u Use>,
    ) {
        let used = Vec::from_iter(uses.filter_map(|used| match &used.request {
            Request::Net(address) => Destination::parse(address).ok(),
            _ => None,
        }));
        let is_given = |it: &Destination| self.given.decide_by_net_grants(rule, it).is_allowed();
        let narrowest = |place: &Destination| match (&place.host, place.port) {
            // Granting `localhost` grants both of its addresses, and only one may have been given.
            (Host::Name(name), port) if name == LOCALHOST => {
                let addresses = LOOPBACK.map(|address| Destination::at(address, port));
                match addresses.iter().all(is_given) {
                    true => Some(place.clone()),
                    false => addresses.into_iter().find(is_given),
                }
            }
            // A lasting approval can have added a grant to those that were given.
            _ if !is_given(place) => None,
            (_, Some(_)) => Some(place.clone()),
            // A lookup comes with the grant of any port.
            (host, None) if used.iter().any(|it| it.host == *host && it.port.is_some()) => None,
            (_, None) => {
                Some(Destination { port: self.given.granted_port(rule, place), ..place.clone() })
            }
        };
        let held = Vec::from_iter(list.iter().filter_map(|it| Scope::parse(&it.value).ok()));
        let is_held = |place: &Destination| held.iter().any(|scope| scope.covers(place));
        let missing = used.iter().filter_map(narrowest).filter(|place| !is_held(place));
        // Without its final dot, a name could be looked up beneath a search domain.
        let written = |place: Destination| match &place.host {
            Host::Name(name) if self.given.grants_only_absolute(rule, &place) => {
                Destination::named(&format!("{name}."), place.port).to_string()
            }
            _ => place.to_string(),
        };
        let missing = BTreeSet::from_iter(missing.map(written));
        list.extend(missing.into_iter().map(Into::into));
    }

    /// A table that is not new and has no `may-run` allows every program, and is left so.
    pub fn add_may_run(
        &self,
        list: &mut Option<List<PathBuf>>,
        rule: &Rule,
        is_new: bool,
        search_path: &SearchPath,
    ) {
        if !self.given.confines_children() || !(is_new || list.is_some()) {
            return;
        }
        let list = list.get_or_insert_default();
        let held = Vec::from_iter(
            list.iter().map(|it| search_path.find_as_child(&it.value, &self.paths.base)),
        );
        let missing = self.uses_of(Some(rule)).filter_map(|used| {
            let (Request::Exec(typed), Some(real)) = (&used.request, &used.real) else {
                return None;
            };
            let is_held = held.iter().any(|listed| real.starts_with(listed));
            (!is_held).then(|| self.may_run_entry(typed.as_ref(), real, search_path))
        });
        list.extend(
            BTreeSet::from_iter(missing).into_iter().map(|name| PathBuf::from(name).into()),
        );
    }

    /// A package's programs have paths that differ between versions and platforms, so one that has no
    /// name of its own is listed as the whole folder of packages.
    fn may_run_entry(&self, typed: &Path, real: &Path, search_path: &SearchPath) -> String {
        match Managed::around(real, self.given.cwd()) {
            Some((Managed::Packages, folder)) if search_path.bare_name(typed, real).is_none() => {
                with_slash(self.paths.spell(folder).as_ref())
            }
            _ => self.paths.program(typed, real, search_path),
        }
    }
}
