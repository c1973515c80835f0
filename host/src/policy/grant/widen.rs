//! Adds the grants that an embedder attaches to an approval.

use std::sync::Arc;

use crate::policy::{Access, Exclusion, PathGrant, Policy, Resolved, Rule, RuleId};

impl Policy {
    /// This policy with the paths, addresses, programs and exclusions of `extra` too. Its limits,
    /// variables and descriptors stay as they are, and so does the confinement of children.
    ///
    /// If the two together would give away a secret, only the exclusions are added.
    pub(crate) fn widened(&self, extra: &Policy) -> Self {
        let wider = self.joined(extra);
        let Err(error) = wider.check_secrets_against(&wider) else { return wider };
        tracing::warn!("the grants of an approval are left out: {error}");
        let exclusions = extra.0.exclusions.clone();
        self.joined(&Self(Resolved { exclusions, ..Resolved::default() }.into()))
    }

    fn joined(&self, extra: &Policy) -> Self {
        let (mut all, extra) = (Resolved::clone(&self.0), &*extra.0);
        all.paths.extend(extra.paths.iter().map(unmapped));
        all.executable.extend_from_slice(&extra.executable);
        all.exclusions.extend_from_slice(&extra.exclusions);
        all.hidings.extend_from_slice(&extra.hidings);
        all.index_paths();
        all.net.extend_from_slice(&extra.net);
        all.listen.extend_from_slice(&extra.listen);
        all.http.extend_from_slice(&extra.http);
        all.secrets.extend_from_slice(&extra.secrets);
        all.rules.extend(extra.rules.iter().map(added));
        all.shell = all.shell.or_else(|| extra.shell.as_ref().map(added));
        all.cpu_info = all.cpu_info.or_else(|| extra.cpu_info.clone());
        Self(all.into())
    }

    /// Whether this policy has every exclusion of `other`. Both are widened forms of one policy.
    pub(crate) fn excludes_all_of(&self, other: &Policy) -> bool {
        let has = |wanted: &Exclusion| {
            let file = |exclusion: &Exclusion| exclusion.held.as_ref().map(Arc::as_ptr);
            self.exclusions().iter().any(|own| file(own) == file(wanted))
        };
        let hides = |wanted| self.hidings().iter().any(|own| Arc::ptr_eq(own, wanted));
        self.is_same(other)
            || other.exclusions().iter().all(has) && other.hidings().iter().all(hides)
    }

    /// `rule`, whose children also get this policy's addresses. The gate judges a child's connection
    /// by the child's rule and the guest's policy, which an approval for one use does not widen.
    pub(crate) fn attached_to(&self, rule: &Rule) -> Arc<Rule> {
        let mut rule = rule.clone();
        rule.net.extend_from_slice(&self.0.net);
        rule.into()
    }
}

/// A rule's id holds only within its own policy.
fn added(rule: &Arc<Rule>) -> Arc<Rule> {
    Rule { id: RuleId::new_added(), ..Rule::clone(rule) }.into()
}

/// Nobody has checked a late map grant against the team's write grants, so it only reads.
fn unmapped(grant: &PathGrant) -> PathGrant {
    let mut grant = grant.clone();
    if grant.access == Access::Map {
        grant.access = Access::Read;
    }
    grant
}
