//! A policy's answers to requests, including those that only a real jail can give.

use std::sync::Arc;

use super::Launcher;
use crate::base::error::Result;
use crate::confine::{Extras, Filter};
use crate::policy::{Decision, Origin, Policy, Request, Rule};

impl Policy {
    /// Answers a request as a run would, but opens nothing that it names and starts no program.
    ///
    /// A path beneath a grant is allowed even if nothing is there. A system call is allowed if the
    /// children of some rule may make it, on this machine, whatever its arguments.
    pub fn check(&self, request: &Request) -> Decision {
        let Request::Call(name) = request else { return self.decide(request) };
        match self.allows_call(name) {
            Ok(true) => Decision::allow(&Origin::system()),
            Ok(false) => self.decide(request),
            Err(error) => Decision::deny(format!("no child can start: {error}")),
        }
    }

    fn allows_call(&self, name: &str) -> Result<bool> {
        let Ok(call) = name.parse::<syscalls::Sysno>() else { return Ok(false) };
        let (launcher, policy) = (Launcher::default(), self.with_matches_excluded()?);
        let allows = |rule: Rule| {
            let prepared =
                launcher.prepare_jail(&policy, &Arc::new(rule), Extras::default(), None)?;
            let filter = prepared.jail.profile.clone().map(Filter::new);
            Ok(filter.is_none_or(|filter| filter.always_allows(call.id().into())))
        };
        let mut verdicts = self.trial_rules()?.into_iter().map(allows);
        verdicts.find(|verdict| !matches!(verdict, Ok(false))).unwrap_or(Ok(false))
    }
}
