//! Verdicts on what a child or its descendants do. The kernel enforces the grants, and these say in
//! words what it will answer.

use std::path::Path;

use super::spelling::{bare_name, find_as_child, with_slash};
use crate::base::text;
use crate::policy::{Access, Decision, PathGrant, Policy, Resolved, Rule, Verdict, system_grants};

impl Policy {
    /// The grant that gives the children of `rule` this access to a real path. The system's own paths
    /// are left out.
    pub(crate) fn child_grant<'a>(
        &'a self,
        rule: &'a Rule,
        access: Access,
        real: &Path,
    ) -> Option<&'a PathGrant> {
        let covering = self.child_paths(rule).filter(|grant| covers(grant, access, real));
        covering.max_by_key(|grant| grant.real.as_os_str().len())
    }

    /// `shown` is how the remedy should name the path. The system's own paths are left out.
    pub(crate) fn decide_for_child(
        &self,
        rule: &Rule,
        access: Access,
        real: &Path,
        shown: &Path,
    ) -> Decision {
        match (self.exclusion_denial(access, real), self.child_grant(rule, access, real)) {
            (Some(denial), _) => denial,
            (None, Some(grant)) => Decision::allow(&grant.origin),
            (None, None) => Decision::no_grant(access, shown),
        }
    }

    pub(crate) fn exclusion_denial(&self, access: Access, real: &Path) -> Option<Decision> {
        self.0.exclusion_denial(access, real)
    }
}

impl Rule {
    /// The denial of a program that `may-run` leaves out. A folder there stands for all beneath it.
    pub(crate) fn may_run_denial(&self, real: &Path, shown: &Path) -> Option<Decision> {
        let is_listed = self.may_run.as_ref()?.iter().any(|listed| real.starts_with(listed));
        let name = bare_name(shown, real).map_or_else(|| with_slash(shown), Into::into);
        let denial = Decision::deny("`may-run` does not list it").by(&self.origin);
        (!is_listed).then(|| denial.granted_by(format!("{} in `may-run`", text::word(&name))))
    }
}

impl Resolved {
    /// It is allowed if the descendants of the shell, or of any rule, may start it.
    pub(crate) fn exec(&self, program: &str) -> Decision {
        let typed = Path::new(program);
        let real = find_as_child(typed, &self.cwd);
        let system = system_grants(false);
        let under = |rule: &Rule| {
            let grants =
                self.paths.iter().chain(&self.executable).chain(&rule.paths).chain(&system);
            let grant = grants.chain([&rule.program]).find(|it| covers(it, Access::Execute, &real));
            let excluded = self.exclusion_denial(Access::Execute, &real);
            match (excluded, grant) {
                (Some(denial), _) => denial,
                (None, None) => Decision::no_grant(Access::Execute, typed),
                (None, Some(grant)) => rule
                    .may_run_denial(&real, typed)
                    .unwrap_or_else(|| Decision::allow(&grant.origin)),
            }
        };
        let decisions = self.shell.iter().chain(&self.rules).map(|rule| under(rule));
        let best = decisions.min_by_key(|decision| decision.verdict != Verdict::Allow);
        best.unwrap_or_else(|| {
            Decision::deny("no child may be started").granted_by("--allow-shell")
        })
    }

    pub(crate) fn call(&self, name: &str) -> Decision {
        Decision::refused_call(name)
    }
}

impl Decision {
    pub(crate) fn no_grant(access: Access, shown: &Path) -> Self {
        let name = access.name();
        Self::deny(format!("no {name} grant covers it"))
            .granted_by(format!("--allow-{name} {}", text::path(shown)))
    }

    pub(crate) fn no_own_proc() -> Self {
        Self::deny("a child can read its own /proc only in the private view, and never write it")
    }

    /// For a system call that a child's filter or the broker has refused.
    pub(crate) fn refused_call(name: &str) -> Self {
        match name {
            "socket" | "bind" | "listen" | "sendto" | "sendmsg" | "sendmmsg" => {
                Self::deny("a net grant allows outgoing TCP and no other use of the network")
                    .granted_by("`network = true` in a [[run]] rule")
            }
            _ => Self::deny("no grant allows that use of the system call"),
        }
    }
}

fn covers(grant: &PathGrant, access: Access, real: &Path) -> bool {
    let is_enough = match access {
        Access::Execute => matches!(grant.access, Access::Execute | Access::Write),
        _ => grant.access.includes(access),
    };
    is_enough && real.starts_with(&grant.real)
}
