//! Adds the grants that an embedder attaches to an approval.

use std::sync::Arc;

use crate::policy::path::exclusion::guarded;
use crate::policy::{Access, PathGrant, Policy, Resolved, Rule};

impl Policy {
    /// This policy with the paths, addresses, programs and exclusions of `extra` too. Its limits,
    /// variables and descriptors stay as they are, and so does the confinement of children.
    pub(crate) fn widened(&self, extra: &Policy) -> Self {
        let (mut all, extra) = (Resolved::clone(&self.0), &*extra.0);
        all.paths.extend(extra.paths.iter().map(unmapped));
        all.executable.extend_from_slice(&extra.executable);
        all.exclusions.extend_from_slice(&extra.exclusions);
        all.guarded = guarded(&all.exclusions);
        all.net.extend_from_slice(&extra.net);
        all.rules.extend_from_slice(&extra.rules);
        all.shell = all.shell.or_else(|| extra.shell.clone());
        all.cpu_info = all.cpu_info.or_else(|| extra.cpu_info.clone());
        Self(all.into())
    }

    /// `rule`, whose children also get this policy's paths and addresses.
    pub(crate) fn attached_to(&self, rule: &Rule) -> Arc<Rule> {
        let mut rule = rule.clone();
        rule.paths.extend(self.0.paths.iter().chain(&self.0.executable).map(unmapped));
        rule.net.extend_from_slice(&self.0.net);
        rule.into()
    }
}

/// Nobody has checked a late map grant against the team's write grants, so it only reads.
fn unmapped(grant: &PathGrant) -> PathGrant {
    let access = if grant.access == Access::Map { Access::Read } else { grant.access };
    PathGrant { access, ..grant.clone() }
}
