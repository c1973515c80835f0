//! Values that the host sends for a guest, and the grants that would give them away.

use std::fmt;
use std::path::Path;

use crate::base::mounts::Mounts;
use crate::base::text;
use crate::policy::{Access, Origin, PathGrant, Policy, PolicyError, Resolved};

/// A shorter value could turn up in another variable by chance.
const DISTINCTIVE_BYTES: usize = 8;

/// Text that `Debug` does not show.
#[derive(Clone, Default, serde::Deserialize, serde::Serialize)]
#[serde(transparent)]
pub(crate) struct Hidden(pub String);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Something that neither the guest nor its children may learn.
#[derive(Clone)]
pub(crate) struct Secret {
    /// How messages name it, as in "the header Authorization".
    pub description: String,
    /// The host's variable that holds it, if one does.
    pub variable: Option<String>,
    pub value: Hidden,
    pub origin: Origin,
}

impl Secret {
    fn is_in(&self, name: &str, value: &str) -> bool {
        let own = &*self.value.0;
        let is_passed_on = self.variable.as_deref() == Some(name) && value.contains(own);
        is_passed_on || own.len() >= DISTINCTIVE_BYTES && value.contains(own)
    }
}

impl Policy {
    /// Fails if a guest or a child under `other` could learn one of this policy's secrets. Policies
    /// that are used in one process must all pass this check against each other.
    pub(crate) fn check_secrets_against(&self, other: &Policy) -> Result<(), PolicyError> {
        let Some(first) = self.0.secrets.first() else { return Ok(()) };
        let mounts = Mounts::read().map_err(|error| {
            first.origin.os_error(format!("cannot read the table of mounts: {error}"), error)
        })?;
        for secret in &self.0.secrets {
            if let Some(way) = other.0.way_to(secret, &mounts) {
                let description = &secret.description;
                return Err(secret
                    .origin
                    .error(format_args!("{description} is a secret, but {way}")));
            }
        }
        Ok(())
    }
}

impl Resolved {
    fn way_to(&self, secret: &Secret, mounts: &Mounts) -> Option<String> {
        if let Some(origin) = &self.unconfined {
            let origin = origin.in_errors();
            return Some(format!("unconfined children ({origin}) could read it from the host"));
        }
        let of_rules = self.rules.iter().flat_map(|rule| &rule.paths);
        for grant in self.paths.iter().chain(&self.executable).chain(of_rules) {
            if let Some(proc) = mounts.proc_points().find(|it| self.shows_processes(grant, it)) {
                let (origin, proc) = (grant.origin.in_errors(), text::path(proc));
                return Some(format!(
                    "a grant ({origin}) covers {proc}, which shows the host's environment and memory: narrow it, or exclude {proc}"
                ));
            }
        }
        let shared = self.env.iter().chain(&self.child_env);
        let shared = shared.map(|(name, (value, origin))| (name, value, origin));
        let of_rules = self
            .rules
            .iter()
            .flat_map(|rule| rule.env.iter().map(|(name, value)| (name, value, &rule.origin)));
        let (name, _, origin) =
            shared.chain(of_rules).find(|(name, value, _)| secret.is_in(name, value))?;
        Some(format!("the variable {} ({}) passes it on", text::word(name), origin.in_errors()))
    }

    /// Whether `grant` reaches a part of `proc` that describes processes or holds memory.
    fn shows_processes(&self, grant: &PathGrant, proc: &Path) -> bool {
        let reached = match grant.real.strip_prefix(proc).map(|rest| rest.iter().next()) {
            Ok(Some(name)) => {
                let is_process = name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
                (is_process || name == "kcore").then_some(&*grant.real)
            }
            _ => proc.starts_with(&grant.real).then_some(proc),
        };
        let is_excluded = |path: &Path| {
            self.exclusions.iter().any(|it| it.denied == Access::Read && path.starts_with(&it.real))
        };
        grant.access != Access::List && reached.is_some_and(|path| !is_excluded(path))
    }
}
