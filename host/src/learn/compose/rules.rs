//! The `[[run]]` tables.

use std::collections::BTreeSet;

use toml_edit::{ArrayOfTables, Item, Table};

use super::Lesson;
use crate::learn::paths::Paths;
use crate::learn::{edit, launches};
use crate::policy::{Authority, Pattern, Rule, with_slash};

impl Lesson<'_> {
    /// Adds a table for each way in which the guest used `rule`, unless the file has one that fits.
    pub(super) fn add_rule(&self, top: &mut Table, rule: &Rule) {
        let uses = self.uses_of(None).filter(|used| used.allowed_by == Authority::Rule(rule.id));
        let launches = Vec::from_iter(uses.filter_map(|used| used.request.launch()));
        if launches.is_empty() {
            return;
        }
        let variables = BTreeSet::from_iter(launches.iter().flat_map(|it| it.env.keys()));
        let mut paths = Paths::new(self.given, Some(rule));
        self.uses_of(Some(rule)).for_each(|used| paths.add(used, Some(rule)));
        let paths = paths.narrowest();

        let tables = top.remove("run").map(Item::into_array_of_tables);
        let mut tables = tables.and_then(Result::ok).unwrap_or_default();
        for (pattern, all_args) in launches::patterns(&launches, &rule.args, self.given.cwd()) {
            // As in a run, the first table that fits is the one that applies.
            let fitting =
                |tables: &ArrayOfTables, args| tables.iter().position(|it| fits(it, rule, args));
            let first_new = tables.len();
            if all_args.iter().any(|args| fitting(&tables, args).is_none()) {
                tables.push(self.new_rule(rule, pattern));
            }
            let used =
                BTreeSet::from_iter(all_args.iter().filter_map(|args| fitting(&tables, args)));
            for index in used {
                let Some(table) = tables.get_mut(index) else { continue };
                self.add_paths(table, top, &paths);
                self.add_net(table, Some(rule), self.uses_of(Some(rule)));
                edit::extend(
                    table,
                    "guest-env",
                    variables.iter().map(|it| (it.as_str().into(), None)),
                );
                self.add_may_run(table, rule, index == first_new);
            }
        }
        top.insert("run", Item::ArrayOfTables(tables));
    }

    fn new_rule(&self, rule: &Rule, pattern: Vec<String>) -> Table {
        let program = match rule.typed.to_string_lossy() {
            typed if typed.contains('/') => with_slash(self.speller.spell(&rule.absolute).as_ref()),
            typed => typed.into(),
        };
        let mut table = Table::new();
        if program != rule.name {
            edit::set(&mut table, "name", &*rule.name);
        }
        edit::set(&mut table, "program", program);
        edit::set(&mut table, "args", pattern);
        if let Some(dir) = &rule.dir {
            edit::set(&mut table, "dir", self.speller.spell(&dir.real));
        }
        if !rule.env.is_empty() {
            edit::set(&mut table, "env", rule.env.clone());
        }
        if rule.network {
            edit::set(&mut table, "network", true);
            edit::explain(
                &mut table,
                "network",
                "This exposes the whole network, and is not watched.",
            );
        }
        table
    }
}

fn fits(table: &Table, rule: &Rule, args: &[String]) -> bool {
    let name = table.get("name").or(table.get("program")).and_then(Item::as_str);
    let pattern = || Pattern::parse(&Vec::from_iter(edit::strings(table, "args")));
    name == Some(&rule.name)
        && (!table.contains_key("args") || pattern().is_ok_and(|pattern| pattern.matches(args)))
}
