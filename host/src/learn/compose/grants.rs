//! The keys that the top of a policy and its rules have in common.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toml_edit::TableLike;

use super::Lesson;
use crate::learn::edit;
use crate::learn::paths::{LearnedPath, suffices};
use crate::learn::trace::Use;
use crate::policy::net::{Destination, Host, LOCALHOST, LOOPBACK, Scope};
use crate::policy::{
    Access, Request, Rule, Verdict, bare_name, find_as_child, real_path, with_slash,
};

const PATH_KEYS: [Access; 5] =
    [Access::Read, Access::List, Access::Map, Access::Write, Access::Execute];

impl Lesson<'_> {
    /// Leaves out what `table` grants already, or the table `above` it does.
    pub(super) fn add_paths(
        &self,
        table: &mut dyn TableLike,
        above: &dyn TableLike,
        learned: &[LearnedPath],
    ) {
        let mut held: Vec<(Access, PathBuf)> = Vec::new();
        for (access, table) in PATH_KEYS.iter().flat_map(|&it| [(it, &*table), (it, above)]) {
            for path in edit::strings(table, access.name()).map(|it| self.speller.base.join(it)) {
                held.extend([(access, real_path(&path)), (access, path)]);
            }
        }
        let is_held = |new: &LearnedPath| {
            held.iter()
                .any(|(access, path)| suffices(*access, new.access) && new.path.starts_with(path))
        };
        for access in PATH_KEYS {
            let missing = learned.iter().filter(|new| new.access == access && !is_held(new));
            let entries =
                missing.map(|new| (self.speller.spell(&new.path).into(), new.comment.clone()));
            edit::extend(table, access.name(), entries);
        }
    }

    pub(super) fn add_net<'u>(
        &self,
        table: &mut dyn TableLike,
        rule: Option<&Rule>,
        uses: impl Iterator<Item = &'u Use>,
    ) {
        let used = Vec::from_iter(uses.filter_map(|used| match &used.request {
            Request::Net(address) => Destination::parse(address).ok(),
            _ => None,
        }));
        let is_given = |it: &Destination| self.given.decide_net(rule, it).verdict == Verdict::Allow;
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
                Some(Destination { port: self.given.granted_port(place), ..place.clone() })
            }
        };
        let held =
            Vec::from_iter(edit::strings(table, "net").filter_map(|it| Scope::parse(it).ok()));
        let missing = used
            .iter()
            .filter_map(narrowest)
            .filter(|it| !held.iter().any(|scope| scope.covers(it)));
        let missing = BTreeSet::from_iter(missing.map(|place| place.to_string()));
        edit::extend(table, "net", missing.into_iter().map(|place| (place.into(), None)));
    }

    /// A table that is not new and has no `may-run` allows every program, and is left so.
    pub(super) fn add_may_run(&self, table: &mut dyn TableLike, rule: &Rule, is_new: bool) {
        if !self.given.confines_children() || !(is_new || table.contains_key("may-run")) {
            return;
        }
        edit::set(table, "may-run", Vec::<String>::new());
        let held = edit::strings(table, "may-run");
        let held = Vec::from_iter(held.map(|it| find_as_child(Path::new(it), &self.speller.base)));
        let missing = self.uses_of(Some(rule)).filter_map(|used| {
            let (Request::Exec(typed), Some(real)) = (&used.request, &used.real) else {
                return None;
            };
            let path = || with_slash(self.speller.spell(real).as_ref());
            let is_held = held.iter().any(|listed| real.starts_with(listed));
            (!is_held).then(|| bare_name(typed.as_ref(), real).map_or_else(path, Into::into))
        });
        let missing = BTreeSet::from_iter(missing);
        edit::extend(table, "may-run", missing.into_iter().map(|name| (name.into(), None)));
    }
}
