//! What each part of a learned policy is made from.

use std::path::Path;

use crate::learn::portable::PortablePaths;
use crate::learn::trace::{Record, Use};
use crate::policy::spec::{Comments, Spec};
use crate::policy::{Authority, Policy, Rule, RuleId, SearchPath};

/// Adds what one run used to the spec of a policy file.
pub(super) struct Composer<'a> {
    /// The policy that the run had. Nothing is learned that it did not grant.
    pub given: &'a Policy,
    pub record: &'a Record,
    pub paths: PortablePaths,
    pub comments: Comments,
}

impl<'a> Composer<'a> {
    /// `base` is the real path of the file's folder.
    pub fn new(given: &'a Policy, record: &'a Record, base: &Path) -> Self {
        Self {
            given,
            record,
            paths: PortablePaths::new(base, given),
            comments: Comments::default(),
        }
    }

    /// What the guest itself used or, with a `rule`, what that rule's children did. What only an
    /// approval allowed was not given, and is not learned.
    pub fn uses_of(&self, rule: Option<&Rule>) -> impl Iterator<Item = &'a Use> + use<'a> {
        let id = rule.map(|rule| rule.id);
        let is_approved = |used: &Use| {
            matches!(used.allowed_by, Authority::Approval | Authority::Rule(RuleId::Added(_)))
        };
        self.record.uses.iter().filter(move |used| used.child_of == id && !is_approved(used))
    }

    /// Where the names of programs in `spec` will be looked up.
    pub fn search_path(&self, spec: &Spec) -> SearchPath {
        spec.child_path.iter().map(|folder| self.paths.base.join(&folder.value)).collect()
    }
}
