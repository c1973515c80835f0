//! Turns a trace into the keys of a policy file.

mod arguments;
mod composer;
mod exclusions;
mod grants;
mod guest;
mod http;
mod rules;
mod settings;
mod tolerated;

use std::path::Path;

use super::trace::Record;
use crate::policy::spec::{Comments, Spec};
use crate::policy::{Authority, Policy, RuleId};
use composer::Composer;
pub(super) use exclusions::add_patterns;

/// What a run under the policy `given` recorded, and how it ended.
pub(super) struct Observed<'a> {
    pub given: &'a Policy,
    pub record: &'a Record,
    pub has_succeeded: bool,
}

/// Adds to `spec`, the policy of a file in the folder `base`, what the run needed beyond it. Returns the
/// comments on those additions.
///
/// Unless the file `is_new`, the lack of a key that restricts may be the user's choice, and stays.
pub(super) fn add_to(spec: &mut Spec, base: &Path, is_new: bool, run: &Observed<'_>) -> Comments {
    let mut composer = Composer::new(run.given, run.record, base);
    // A program that the operator chose runs under the shell's rule, whether or not that is granted.
    let uses_shells_rule =
        composer.uses_of(None).any(|it| it.allowed_by == Authority::Rule(RuleId::Shell));
    let shell = uses_shells_rule.then(|| run.given.operators_rule().ok()).flatten();
    // Names of programs depend on `child-path`, so the settings come first.
    composer.add_settings(spec);
    composer.add_shared_grants(spec, shell.as_deref());
    composer.add_team_names(spec, is_new);
    run.given.run_rules().iter().for_each(|rule| composer.add_rule(spec, rule));
    composer.add_http(spec);
    if run.has_succeeded {
        composer.add_tolerated(spec);
    }
    composer.comments
}
