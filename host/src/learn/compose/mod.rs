//! Turns a trace into the keys of a policy file.

mod grants;
mod rules;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use toml_edit::{DocumentMut, Item, Table};

use super::edit;
use super::paths::Paths;
use super::spelling::{Speller, looks_generated};
use super::trace::{Record, Use, with_path};
use crate::base::text;
use crate::gate::AuditEventKind;
use crate::policy::{
    Access, Authority, PathGrant, Policy, Request, Rule, RuleId, Verdict, bare_name, real_path,
    with_slash,
};

pub(super) struct Lesson<'a> {
    given: &'a Policy,
    record: &'a Record,
    speller: Speller,
    /// In an older file, the lack of a key that restricts may be the user's own choice.
    is_new: bool,
}

impl<'a> Lesson<'a> {
    pub fn new(given: &'a Policy, record: &'a Record, base: &Path, is_new: bool) -> Self {
        Self { given, record, speller: Speller::new(base, given), is_new }
    }

    pub fn add_to(&self, document: &mut DocumentMut, succeeded: bool) {
        let shell = self.given.shell_rule().filter(|_| {
            self.uses_of(None).any(|used| matches!(used.request, Request::Shell { .. }))
        });
        let shell = shell.map(|rule| &**rule);
        let top = document.as_table_mut();
        self.add_guest_paths(top, shell);
        self.add_exclusions(top);
        let shell_uses = || shell.into_iter().flat_map(|rule| self.uses_of(Some(rule)));
        self.add_net(top, None, self.uses_of(None).chain(shell_uses()));
        let uses_cpu_info = self.record.uses.iter().any(|it| it.request == Request::CpuInfo);
        if uses_cpu_info && self.given.check(&Request::CpuInfo).is_allowed() {
            edit::set(top, "cpu-info", true);
        }
        self.add_settings(top);
        if let Some(shell) = shell {
            let is_new = !top.contains_key("shell");
            edit::set(top, "shell", true);
            self.add_may_run(top, shell, is_new);
        }
        if succeeded {
            self.add_tolerated(top);
        }
        self.add_team_names(top);
        self.add_limits(top);
        self.given.run_rules().iter().for_each(|rule| self.add_rule(top, rule));
    }

    /// What the guest itself used or, with a `rule`, what that rule's children did. What only an
    /// approval allowed was not given, and is not learned.
    fn uses_of(&self, rule: Option<&Rule>) -> impl Iterator<Item = &'a Use> + use<'a> {
        let id = rule.map(|rule| rule.id);
        let is_approved = |used: &Use| {
            matches!(used.allowed_by, Authority::Approval | Authority::Rule(RuleId::Added(_)))
        };
        let uses = self.record.uses.iter();
        uses.filter(move |used| used.child_of == id && !is_approved(used))
    }

    fn add_guest_paths(&self, top: &mut Table, shell: Option<&Rule>) {
        let mut paths = Paths::new(self.given, None);
        let mut renamed: BTreeMap<String, bool> = BTreeMap::new();
        let mut descriptors = BTreeSet::new();
        for used in self.uses_of(None) {
            if let Some(grant) = self.renamed_grant_behind(used) {
                let entry =
                    format!("{}::{}", self.speller.spell(&grant.real), grant.name.display());
                *renamed.entry(entry).or_default() |= matches!(used.request, Request::Write(_));
            } else if let Some(dir) = used.request.launch().and_then(|launch| launch.dir) {
                paths.add_path(Access::List, None, real_path(&self.given.cwd().join(dir)));
            } else {
                descriptors.extend(Policy::descriptor_of(&used.request));
                paths.add(used, None);
            }
        }
        for used in shell.into_iter().flat_map(|rule| self.uses_of(Some(rule))) {
            paths.add(used, shell);
        }
        self.add_paths(top, &Table::new(), &paths.narrowest());
        for (key, is_written) in [("dir", true), ("dir-ro", false)] {
            let comment = "The guest knows it by another name, so this exposes all of it.";
            let entries = renamed.iter().filter(|(_, written)| **written == is_written);
            edit::extend(
                top,
                key,
                entries.map(|(it, _)| (it.clone().into(), Some(comment.into()))),
            );
        }
        edit::extend(top, "fd", descriptors.into_iter().map(|number| (number.into(), None)));
    }

    fn renamed_grant_behind(&self, used: &Use) -> Option<&'a PathGrant> {
        let real = used.real.as_ref()?;
        let typed = Policy::path_of(used.request.words().get(1)?)?;
        self.given.guest_paths().find(|grant| {
            let root = Path::new("/");
            grant.is_renamed
                && real.starts_with(&grant.real)
                && root.join(&typed).starts_with(root.join(&grant.name))
        })
    }

    fn add_tolerated(&self, top: &mut Table) {
        let mut entries = BTreeMap::new();
        for (event, _) in self.record.denials.values() {
            let AuditEventKind::Decision { request, decision, real_path, .. } = &event.kind else {
                continue;
            };
            let request = match (request, real_path) {
                (_, None) => request.clone(),
                (Request::Exec(typed), Some(real)) => {
                    let path = with_slash(self.speller.spell(real).as_ref());
                    Request::Exec(bare_name(typed.as_ref(), real).map_or(path, Into::into))
                }
                (_, Some(real)) => {
                    let is_temporary = event.creates() && looks_generated(real);
                    let path = real.parent().filter(|_| is_temporary).unwrap_or(real);
                    with_path(request, self.speller.spell(path))
                }
            };
            let asker =
                event.child.as_ref().map_or("the guest".into(), |it| text::word(&it.program));
            let comment = match &decision.remedy {
                Some(remedy) => format!("Denied to {asker}. Grant it with {remedy}"),
                None => format!("Denied to {asker}: {}.", decision.reason.as_deref().unwrap_or("")),
            };
            if request.malformation().is_none() {
                let words = Vec::from_iter(request.words().into_iter().map(String::from));
                entries.entry(words).or_insert(comment);
            }
        }
        let entries = entries.into_iter().map(|(words, comment)| (words.into(), Some(comment)));
        edit::extend(top, "tolerate", entries);
        edit::explain(
            top,
            "tolerate",
            "The run did without these. They stay denied, but fail no run.",
        );
    }

    fn add_team_names(&self, top: &mut Table) {
        let names = self.uses_of(None).filter_map(|used| match &used.request {
            Request::Team(name) => Some(&**name),
            _ => None,
        });
        let names = BTreeSet::from_iter(names);
        let stem_of = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        names.iter().for_each(|name| *counts.entry(stem_of(name)).or_default() += 1);
        // Numbered names usually follow the number of workers.
        let pattern = |name: &&str| {
            let stem = stem_of(name);
            // No policy lists a name with a NUL, so only a pattern for the whole stem allows this.
            let any_rest = Request::Team(format!("{stem}\0"));
            let is_given = || self.given.check(&any_rest).verdict == Verdict::Allow;
            match name.ends_with('*') {
                true => format!("{name}*"),
                false if counts[&stem] > 1 && !stem.is_empty() && is_given() => stem + "*",
                false => name.to_string(),
            }
        };
        if self.is_new {
            let team = top.entry("team").or_insert(toml_edit::table());
            team["names"] = toml_edit::value(toml_edit::Array::new());
        }
        let team = top.get_mut("team").and_then(Item::as_table_like_mut);
        if let Some(team) = team.filter(|team| team.contains_key("names")) {
            let stems = edit::strings(team, "names").filter_map(|it| it.strip_suffix('*'));
            let stems = Vec::from_iter(stems.map(String::from));
            let missing = names.iter().filter(|name| !stems.iter().any(|it| name.starts_with(it)));
            edit::extend(team, "names", missing.map(|name| (pattern(name).into(), None)));
        }
    }
}
