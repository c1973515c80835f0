//! The `[[run]]` tables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::arguments;
use super::composer::Composer;
use super::grants::{rule_lists, shared_lists};
use crate::learn::paths::UsedPaths;
use crate::policy::spec::{List, RuleSpec, Spec};
use crate::policy::{Authority, Pattern, Rule, with_slash};

impl Composer<'_> {
    /// Adds a table for each way in which the guest used `rule`, unless the file has one that fits.
    pub fn add_rule(&mut self, spec: &mut Spec, rule: &Rule) {
        let uses = self.uses_of(None).filter(|used| used.allowed_by == Authority::Rule(rule.id));
        let launches = Vec::from_iter(uses.filter_map(|used| used.request.launch()));
        if launches.is_empty() {
            return;
        }
        let variables = BTreeSet::from_iter(launches.iter().flat_map(|it| it.env.keys()));
        let mut paths = UsedPaths::of_rule(self.given, rule);
        self.uses_of(Some(rule)).for_each(|used| paths.add(used));
        let paths = paths.narrowest();
        let own_paths = self.not_granted_by(&shared_lists(spec), &paths);
        let search_path = self.search_path(spec);

        let tables = &mut spec.run;
        for (pattern, all_args) in arguments::patterns(&launches, &rule.args, self.given.cwd()) {
            // As in a run, the first table that fits is the one that applies.
            let fitting = |tables: &List<RuleSpec>, args| {
                tables.iter().position(|it| fits(&it.value, rule, args))
            };
            let first_new = tables.len();
            if all_args.iter().any(|args| fitting(tables, args).is_none()) {
                tables.push(self.new_rule(rule, pattern).into());
            }
            for index in
                BTreeSet::from_iter(all_args.iter().filter_map(|args| fitting(tables, args)))
            {
                let table = &mut tables[index].value;
                self.add_paths(rule_lists(table), own_paths.iter().copied());
                self.add_net(&mut table.net, Some(rule), self.uses_of(Some(rule)));
                table.guest_env.extend(variables.iter().copied().cloned());
                self.add_may_run(&mut table.may_run, rule, index == first_new, &search_path);
            }
        }
    }

    fn new_rule(&mut self, rule: &Rule, pattern: Vec<String>) -> RuleSpec {
        let program = match rule.typed.to_string_lossy() {
            typed if typed.contains('/') => with_slash(self.paths.spell(&rule.absolute).as_ref()),
            typed => typed.into(),
        };
        self.comments.on_key("network", "This exposes the whole network, and is not watched.");
        RuleSpec {
            name: (program != rule.name).then(|| rule.name.clone()),
            program: Some(PathBuf::from(program).into()),
            args: Some(pattern.into()),
            dir: rule.dir.as_ref().map(|dir| PathBuf::from(self.paths.spell(&dir.real)).into()),
            env: rule.env.clone(),
            network: rule.network,
            ..RuleSpec::default()
        }
    }
}

fn fits(table: &RuleSpec, rule: &Rule, args: &[String]) -> bool {
    let program = table.program.as_ref().map(|program| &*program.value).and_then(Path::to_str);
    let allows =
        |words: &[String]| Pattern::parse(words).is_ok_and(|pattern| pattern.matches(args));
    table.name.as_deref().or(program) == Some(&rule.name)
        && table.args.as_ref().is_none_or(|words| allows(&words.value))
}
