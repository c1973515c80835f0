//! Whether the guest may start a program, and under which rule.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Ruling;
use crate::base::text;
use crate::policy::{Access, Authority, Decision, Launch, Policy, Request, Rule, RunRule};

/// Leave to start one program.
pub(crate) struct Permit {
    /// The policy that it was decided under, and that must confine the program. After an approval for
    /// one use, it includes the grants and exclusions that came with that approval.
    pub policy: Policy,
    pub rule: Arc<Rule>,
    /// The working directory, held open. None if neither the rule nor the guest chose one.
    pub dir: Option<Result<Arc<OwnedFd>, Errno>>,
}

impl Policy {
    pub(crate) fn decide_launch(&self, request: &Request) -> Ruling<Permit> {
        let Some(launch) = &request.launch() else {
            return Decision::deny("it starts no program").into();
        };
        let Some(program) = launch.program else {
            return match &self.0.shell {
                Some(rule) => self.decide_launch_under(rule, launch),
                None => {
                    Decision::deny("the shell is not granted").granted_by("--allow-shell").into()
                }
            };
        };
        let named = || self.0.rules.iter().filter(|rule| rule.name == program);
        let mut closest = None;
        for rule in named().filter(|rule| rule.pattern.matches(launch.args)) {
            let ruling = self.decide_launch_under(rule, launch);
            if ruling.granted.is_some() {
                return ruling;
            }
            closest = closest.or(Some(ruling));
        }
        closest.unwrap_or_else(|| {
            let denial = match named().next() {
                Some(rule) => Decision::deny("no rule for that program allows those arguments")
                    .by(&rule.origin),
                None => Decision::deny("no rule names that program"),
            };
            let remedy = match named().next() {
                // As a flag, that name would mean some other program.
                Some(rule) if rule.typed != Path::new(program) => {
                    "a [[run]] rule of that name whose `args` fit".into()
                }
                _ => {
                    format!("--allow-run {}", RunRule::exactly(program, launch.args).0.flag_value())
                }
            };
            denial.granted_by(remedy).into()
        })
    }

    /// Checks the variables and the directory of a launch whose arguments `rule` allows. The rule need
    /// not be one of this policy's.
    pub(crate) fn decide_launch_under(
        &self,
        rule: &Arc<Rule>,
        launch: &Launch<'_>,
    ) -> Ruling<Permit> {
        if let Some(name) = launch.env.keys().find(|name| !rule.guest_env.contains(*name)) {
            let name = text::word(name);
            return Decision::deny(format!("the guest may not set the variable {name}"))
                .by(&rule.origin)
                .granted_by(format!("{name} in the `guest-env` of a [[run]] rule"))
                .into();
        }
        let dir = match (launch.dir, &rule.dir) {
            (None, pinned) => pinned.as_ref().map(|dir| Ok(dir.held.clone())),
            (Some(_), Some(_)) => {
                return Decision::deny("the rule pins the working directory")
                    .by(&rule.origin)
                    .into();
            }
            (Some(_), None) if rule.names_relative_file => {
                return Decision::deny("the rule names a file by a relative path, so the guest may not choose the working directory")
                    .by(&rule.origin)
                    .into();
            }
            (Some(dir), None) => {
                // Being there shows a child no more than a listing would.
                let ruling = self.0.plain_path(Access::List, Path::new(dir));
                Some(match ruling.granted {
                    Some(place) => place
                        .open(OFlags::PATH | OFlags::DIRECTORY)
                        .map(|(folder, _)| folder.into()),
                    None => {
                        let reason = Some("no grant covers the working directory".into());
                        let remedy =
                            self.0.plain_path(Access::Read, Path::new(dir)).decision.remedy;
                        return Decision { reason, remedy, ..ruling.decision }.into();
                    }
                })
            }
        };
        let authority = Authority::Rule(rule.id);
        let decision = Decision { authority, ..Decision::allow(&rule.origin) };
        Ruling { decision, granted: Some(Permit { policy: self.clone(), rule: rule.clone(), dir }) }
    }
}
