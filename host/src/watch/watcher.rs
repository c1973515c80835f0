//! Turns the calls of one rule's children into decisions.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, AT_FDCWD, S_IFDIR, S_IFMT, S_IFREG};

use super::calls::{self, Argument, Intent, OLDER, WATCHED};
use super::target::Target;
use crate::base::lock::lock;
use crate::base::{fd, text};
use crate::confine::{Answer, Handler, Syscall, Wanted};
use crate::gate::{Auditor, Child, Circumstances};
use crate::policy::{
    Access, Authority, Decision, Operation, Origin, Policy, READ_WITH_CPU_INFO, Request, Rule,
    Verdict, real_path, relative,
};

/// After this many distinct requests it forgets them all, and may report some a second time.
const MAX_REMEMBERED: usize = 1 << 16;
/// As much of a script's first line as the kernel reads.
const FIRST_LINE_BYTES: usize = 256;

pub(crate) struct Watcher {
    policy: Policy,
    rule: Arc<Rule>,
    auditor: Arc<Auditor>,
    /// Hashes of what has been reported.
    reported: Mutex<HashSet<u64>>,
    hasher: RandomState,
}

/// What a call needs of one file.
struct Need {
    access: Access,
    operation: Operation,
}

impl Handler for Watcher {
    fn calls(&self) -> Vec<Wanted> {
        WATCHED.iter().chain(OLDER).copied().map(Wanted::all).collect()
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        for argument in calls::arguments(call) {
            let (target, need) = self.understand(call, &argument)?;
            if need.access == Access::Execute {
                return self.watch_start(call, &target);
            }
            self.watch_file(call, &target, &need);
        }
        None
    }

    fn wants_refusals(&self) -> bool {
        true
    }

    fn refused(&self, call: &Syscall, _: Errno) {
        // A refusal for want of a grant has been reported as that, with its path.
        let lacks_grant = |argument: &Argument| {
            self.understand(call, argument).is_some_and(|(target, need)| {
                need.access == Access::Execute
                    || self.decide(&target, &need).verdict == Verdict::Deny
            })
        };
        if calls::arguments(call).iter().any(lacks_grant) {
            return;
        }
        let mut decision = Decision::refused_call(call.name());
        if let Some(path) = unix_address(call) {
            let path = text::path(&path);
            decision = Decision::deny(format!("the socket {path} is not in the private folder"));
        }
        self.report(call, Request::Call(call.name().into()), decision, None, None);
    }
}

impl Watcher {
    pub fn new(policy: &Policy, rule: &Arc<Rule>, auditor: &Arc<Auditor>) -> Self {
        Self {
            policy: policy.clone(),
            rule: rule.clone(),
            auditor: auditor.clone(),
            reported: Mutex::default(),
            hasher: RandomState::new(),
        }
    }

    fn understand(&self, call: &Syscall, argument: &Argument) -> Option<(Target, Need)> {
        let path = if argument.address == 0 {
            PathBuf::new()
        } else {
            call.path(argument.address).ok()?
        };
        let means_descriptor = matches!(argument.intent, Intent::Change | Intent::Execute);
        if path.as_os_str().is_empty() && !means_descriptor {
            return None;
        }
        let target = self.find(call, argument, &path)?;
        let kind = target.mode.map(|mode| mode & S_IFMT);
        let (access, operation) = match (argument.intent, kind) {
            (Intent::Read, Some(S_IFDIR)) => (Access::List, Operation::List),
            (Intent::Read, Some(_)) => (Access::Read, Operation::Open),
            (Intent::Write { .. }, Some(S_IFDIR)) => return None,
            (Intent::Write { .. }, Some(_)) => (Access::Write, Operation::Open),
            (Intent::Write { may_create: true } | Intent::Create, None) => {
                (Access::Write, Operation::Create)
            }
            // The broker makes such a file in the private folder instead.
            (Intent::CreateWithin, _) if target.real == Path::new("/tmp") => return None,
            (Intent::CreateWithin, Some(_)) => (Access::Write, Operation::Open),
            (Intent::Move(operation), Some(_)) => (Access::Write, operation),
            (Intent::Replace, _) => (Access::Write, Operation::RenameTo),
            (Intent::Change, Some(_)) => (Access::Write, Operation::Change),
            (Intent::Execute, Some(S_IFREG)) if target.mode? & 0o111 != 0 => {
                (Access::Execute, Operation::Open)
            }
            _ => return None,
        };
        Some((target, Need { access, operation }))
    }

    fn find(&self, call: &Syscall, argument: &Argument, path: &Path) -> Option<Target> {
        let is_masked = |path: &Path| {
            !self.policy.exclusions().is_empty()
                && self.policy.exclusion_denial(Access::Read, &real_path(path)).is_some()
        };
        Target::find(call, argument, path, is_masked)
    }

    fn decide(&self, target: &Target, &Need { access, operation }: &Need) -> Decision {
        let Target { real, standing, .. } = target;
        if let Some(denial) = self.policy.exclusion_denial(access, real) {
            return denial;
        }
        // A name belongs to its folder, and a file that is yet to be made cannot be granted by itself.
        let is_about_name =
            !matches!(operation, Operation::Open | Operation::List | Operation::Change);
        let needed = real.parent().filter(|_| is_about_name).unwrap_or(real);
        let grant = self.policy.child_grant(&self.rule, access, needed);
        let is_reachable = match access {
            Access::List => standing.list,
            Access::Read | Access::Map => standing.read,
            Access::Write => {
                standing.write && (!is_about_name || standing.is_private || grant.is_some())
            }
            Access::Execute => standing.execute,
        };
        let needs_none = standing.is_private || standing.is_system && access != Access::Write;
        match grant {
            // A grant of this path would mean the host's own files.
            _ if !is_reachable && real.starts_with("/proc/self") => Decision::no_own_proc(),
            _ if !is_reachable => Decision::no_grant(access, self.shown(needed).as_ref()),
            Some(grant) if !needs_none => Decision::allow(&grant.origin),
            _ => Decision::allow(&Origin::system()),
        }
    }

    fn watch_file(&self, call: &Syscall, target: &Target, need: &Need) {
        let mut decision = self.decide(target, need);
        let is_granted_by_path =
            decision.verdict == Verdict::Allow && decision.authority != Authority::System;
        if describes_cpu(&target.real) && need.access != Access::Write && !is_granted_by_path {
            decision = self.policy.check(&Request::CpuInfo);
            if decision.verdict == Verdict::Allow {
                return self.report(call, Request::CpuInfo, decision, None, None);
            }
        }
        if decision.authority != Authority::System {
            let request = Request::file(need.access, self.shown(&target.typed));
            self.report(call, request, decision, Some(need.operation), Some(&target.real));
        }
    }

    /// Refuses a program that `may-run` leaves out. Landlock refuses the others.
    fn watch_start(&self, call: &Syscall, program: &Target) -> Option<Answer> {
        let interpreter = interpreter_of(program).and_then(|path| {
            let argument = Argument {
                intent: Intent::Execute,
                start: AT_FDCWD,
                address: 0,
                follows_link: true,
            };
            self.find(call, &argument, &path).filter(|target| target.mode.is_some())
        });
        for target in [Some(program), interpreter.as_ref()].into_iter().flatten() {
            let decision =
                self.decide(target, &Need { access: Access::Execute, operation: Operation::Open });
            let shown = self.shown(&target.typed);
            let is_allowed = decision.verdict == Verdict::Allow;
            // The private folder's name differs on each run, so no list could hold what is in it.
            let is_private = target.standing.is_private;
            let unlisted = self.rule.may_run_denial(&target.real, shown.as_ref());
            let unlisted = unlisted.filter(|_| is_allowed && !is_private);
            let answer = unlisted.is_some().then_some(Answer::Refuse(Errno::EACCES));
            let real = (!is_private).then_some(&*target.real);
            self.report(call, Request::Exec(shown), unlisted.unwrap_or(decision), None, real);
            if answer.is_some() || !is_allowed {
                return answer;
            }
        }
        None
    }

    fn shown(&self, path: &Path) -> String {
        relative(path, self.policy.cwd())
    }

    /// An observer's failure changes nothing, since the kernel and not the watcher decides.
    fn report(
        &self,
        call: &Syscall,
        request: Request,
        decision: Decision,
        operation: Option<Operation>,
        real: Option<&Path>,
    ) {
        let child = Child::new(&self.rule, call.pid);
        let hash =
            self.hasher.hash_one((&child.program, &request, &decision.reason, operation, real));
        let mut reported = lock(&self.reported);
        if reported.len() == MAX_REMEMBERED {
            reported.clear();
        }
        if reported.insert(hash) {
            drop(reported);
            let real_path = real.map(Into::into);
            let circumstances = Circumstances { child: Some(child), operation, real_path };
            let _ = self.auditor.record_decision(&decision, || (request, circumstances));
        }
    }
}

fn describes_cpu(real: &Path) -> bool {
    READ_WITH_CPU_INFO.iter().any(|place| real.starts_with(place))
}

/// The program that a script's `#!` line names. The kernel starts that with no call to see.
fn interpreter_of(program: &Target) -> Option<PathBuf> {
    let file = fd::reopen(program.file.as_ref()?, OFlag::O_RDONLY).ok()?;
    let mut start = [0; FIRST_LINE_BYTES];
    let count = nix::unistd::read(file, &mut start).ok()?;
    let mut words = start[..count].strip_prefix(b"#!")?.split(|byte| b" \t\n".contains(byte));
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

/// The path that a `connect` or `bind` of a Unix socket names.
fn unix_address(call: &Syscall) -> Option<PathBuf> {
    let [_, address, ..] = call.args;
    let is_unix = [libc::SYS_connect, libc::SYS_bind].contains(&call.number)
        && call.read(address, &mut [0; 2]).ok()? == (libc::AF_UNIX as u16).to_ne_bytes();
    is_unix.then(|| call.path(address + 2).ok()).flatten()
}
