//! Whether any grant reaches files that the host keeps for itself.

use std::path::Path;

use crate::policy::{Access, Policy, overlap, real_path};

impl Policy {
    /// The grant, if any, under which the guest or a child could open `path`, or something beneath
    /// it. The path need not exist.
    pub(crate) fn grant_reaching(&self, path: &Path) -> Option<String> {
        let (grants, real) = (&self.0, real_path(path));
        let mut exclusions = grants.exclusions.iter();
        if exclusions.any(|it| it.denied == Access::Read && real.starts_with(&it.real)) {
            return None;
        }
        let of_rules = grants.rules.iter().chain(&grants.shell).flat_map(|rule| &rule.paths);
        let mut all = grants.paths.iter().chain(&grants.executable).chain(of_rules);
        all.find(|grant| grant.access != Access::List && overlap(&grant.real, &real))
            .map(|grant| grant.origin.to_string())
    }
}
