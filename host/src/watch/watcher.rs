//! Turns the calls of one rule's children into decisions.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, AT_FDCWD, S_IFDIR, S_IFMT, S_IFREG};

use super::intent::{Intent, intents};
use super::reporter::Reporter;
use super::target::{Target, TypedPath};
use crate::base::{fd, text};
use crate::confine::{Answer, Handler, PathArgument, PathCall, Syscall, Wanted};
use crate::gate::{Auditor, Child, Circumstances};
use crate::policy::{
    Access, Authority, ChildGrants, Decision, Operation, Origin, PathGrant, Policy,
    READ_WITH_CPU_INFO, Request, Rule, relative,
};

/// As much of a script's first line as the kernel reads.
const FIRST_LINE_BYTES: usize = 256;

pub(crate) struct Watcher {
    policy: Policy,
    rule: Arc<Rule>,
    grants: ChildGrants,
    reporter: Reporter,
}

/// What a call needs of one file.
struct Need {
    access: Access,
    operation: Operation,
}

impl Handler for Watcher {
    fn calls(&self) -> Vec<Wanted> {
        PathCall::CHANGES.iter().chain(PathCall::OTHERS).copied().map(Wanted::all).collect()
    }

    /// A call that cannot be seen or recorded does not go ahead.
    fn handle(&self, call: &Syscall) -> Option<Answer> {
        self.watch(call)
            .unwrap_or_else(|error| Some(Answer::Return(Err(self.give_up(call, &error)))))
    }

    fn wants_refusals(&self) -> bool {
        true
    }

    fn refused(&self, call: &Syscall, _: Errno) {
        if let Err(error) = self.report_refusal(call) {
            self.give_up(call, &error);
        }
    }

    fn missed(&self, cause: &str) {
        self.reporter.gap(cause);
    }
}

impl Watcher {
    pub fn new(policy: &Policy, rule: &Arc<Rule>, auditor: &Arc<Auditor>) -> Self {
        let grants = ChildGrants::new(policy, rule);
        Self {
            policy: policy.clone(),
            rule: rule.clone(),
            grants,
            reporter: Reporter::new(auditor),
        }
    }

    fn watch(&self, call: &Syscall) -> io::Result<Option<Answer>> {
        for (intent, argument) in intents(call)? {
            match self.understand(call, intent, &argument)? {
                Some((target, _)) if intent == Intent::Execute => {
                    return self.watch_start(call, &target);
                }
                Some((target, need)) => self.watch_file(call, &target, &need)?,
                None => {}
            }
        }
        Ok(None)
    }

    /// Reports a gap, unless `error` is the caller's own fault. Returns the error for the caller.
    fn give_up(&self, call: &Syscall, error: &io::Error) -> Errno {
        // A bad pointer fails the call in the kernel too, and a caller that has gone makes no call.
        if error.raw_os_error() == Some(libc::EFAULT) || !call.is_waiting() {
            return Errno::EFAULT;
        }
        self.reporter.gap(error);
        Errno::EACCES
    }

    /// None where the call would fail, or succeed, whatever is granted.
    fn understand(
        &self,
        call: &Syscall,
        intent: Intent,
        argument: &PathArgument,
    ) -> io::Result<Option<(Target, Need)>> {
        let path = match argument.read(call) {
            Err(Errno::ENAMETOOLONG) => return Ok(None),
            path => path?,
        };
        let typed = TypedPath { start: argument.start, path, follows_link: argument.follows_link };
        let target = Target::find(call, intent, typed, &self.policy)?;
        Ok(target.and_then(|target| Need::of(intent, &target).map(|need| (target, need))))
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
        let grant = self.grants.nearest(access, needed);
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
            _ if !is_reachable => grant
                .and_then(PathGrant::denial_if_replaced)
                .unwrap_or_else(|| Decision::no_grant(access, self.shown(needed).as_ref())),
            Some(grant) if !needs_none => Decision::allow(&grant.origin),
            _ => Decision::allow(&Origin::system()),
        }
    }

    fn watch_file(&self, call: &Syscall, target: &Target, need: &Need) -> io::Result<()> {
        let mut decision = self.decide(target, need);
        let is_granted_by_path = decision.is_allowed() && decision.authority != Authority::System;
        if describes_cpu(&target.real) && need.access != Access::Write && !is_granted_by_path {
            decision = self.policy.decide(&Request::CpuInfo);
            if decision.is_allowed() {
                return self.report(call, Request::CpuInfo, &decision, None, None);
            }
        }
        if decision.authority == Authority::System {
            return Ok(());
        }
        let request = Request::file(need.access, self.shown(&target.typed.absolute(call)?));
        self.report(call, request, &decision, Some(need.operation), Some(&target.real))
    }

    /// Refuses a program that `may-run` leaves out. Landlock refuses the others.
    fn watch_start(&self, call: &Syscall, program: &Target) -> io::Result<Option<Answer>> {
        let interpreter = match program.file.as_ref().map(interpreter_of).transpose()?.flatten() {
            None => None,
            path => {
                let typed = TypedPath { start: AT_FDCWD, path, follows_link: true };
                Target::find(call, Intent::Execute, typed, &self.policy)?
            }
        };
        // `may-run` is for descendants, and the operator chose this one.
        let is_chosen = call.starts_family();
        for target in [program].into_iter().chain(interpreter.iter().filter(|it| it.mode.is_some()))
        {
            let decision =
                self.decide(target, &Need { access: Access::Execute, operation: Operation::Open });
            let shown = self.shown(&target.typed.absolute(call)?);
            let is_allowed = decision.is_allowed();
            // The private folder's name differs on each run, so no list could hold what is in it.
            let is_private = target.standing.is_private;
            let unlisted = self.rule.may_run_denial(&target.real, shown.as_ref());
            let unlisted = unlisted.filter(|_| is_allowed && !is_private && !is_chosen);
            let answer = unlisted.is_some().then_some(Answer::Refuse(Errno::EACCES));
            let real = (!is_private).then_some(&*target.real);
            self.report(call, Request::Exec(shown), &unlisted.unwrap_or(decision), None, real)?;
            if answer.is_some() || !is_allowed {
                return Ok(answer);
            }
        }
        Ok(None)
    }

    fn report_refusal(&self, call: &Syscall) -> io::Result<()> {
        for (intent, argument) in intents(call)? {
            // A refusal for want of a grant has been reported as that, with its path.
            if let Some((target, need)) = self.understand(call, intent, &argument)?
                && (intent == Intent::Execute || !self.decide(&target, &need).is_allowed())
            {
                return Ok(());
            }
        }
        let decision = match unix_address(call) {
            Some(path) => {
                let path = text::path(&path);
                Decision::deny(format!("the socket {path} is not in the private folder"))
            }
            None => Decision::refused_call(call.name()),
        };
        self.report(call, Request::Call(call.name().into()), &decision, None, None)
    }

    fn shown(&self, path: &Path) -> String {
        relative(path, self.policy.cwd())
    }

    fn report(
        &self,
        call: &Syscall,
        request: Request,
        decision: &Decision,
        operation: Option<Operation>,
        real: Option<&Path>,
    ) -> io::Result<()> {
        let child = Some(Child::new(&self.rule, call.pid));
        let circumstances = Circumstances { child, operation, real_path: real.map(Into::into) };
        self.reporter.decision(request, decision, circumstances)
    }
}

impl Need {
    /// None where the call would fail, or succeed, whatever is granted.
    fn of(intent: Intent, target: &Target) -> Option<Self> {
        let (access, operation) = match (intent, target.mode.map(|mode| mode & S_IFMT)) {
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
        Some(Self { access, operation })
    }
}

fn describes_cpu(real: &Path) -> bool {
    READ_WITH_CPU_INFO.iter().any(|place| real.starts_with(place))
}

/// The program that a script's `#!` line names. The kernel starts that with no call to see.
pub(crate) fn interpreter_of(program: &std::os::fd::OwnedFd) -> io::Result<Option<PathBuf>> {
    let file = match fd::reopen(program, OFlag::O_RDONLY) {
        // An interpreter could not read such a script either.
        Err(Errno::EACCES) => return Ok(None),
        file => file?,
    };
    let mut start = [0; FIRST_LINE_BYTES];
    let count = nix::unistd::read(file, &mut start)?;
    let Some(line) = start[..count].strip_prefix(b"#!") else { return Ok(None) };
    let mut words = line.split(|byte| b" \t\n".contains(byte));
    Ok(words.find(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()))
}

/// The path that a `connect` or `bind` of a Unix socket names. If it cannot be read, the refusal is
/// still reported, only without it.
fn unix_address(call: &Syscall) -> Option<PathBuf> {
    let [_, address, ..] = call.args;
    let is_unix = [libc::SYS_connect, libc::SYS_bind].contains(&call.number)
        && call.read(address, &mut [0; 2]).ok()? == (libc::AF_UNIX as u16).to_ne_bytes();
    is_unix.then(|| call.path(address + 2).ok()).flatten()
}
