//! Finds out what children get on this machine, by starting some.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use super::totals::HOW_TO_GET_A_CGROUP;
use super::{Invocation, Launcher};
use crate::base::error::{Doing, Result, fail};
use crate::base::lock::lock;
use crate::base::status::ExitStatus;
use crate::confine::{ChildTrial, Confinement, Extras, grant_closed_to_root};
use crate::policy::{Policy, Rule};
use crate::wait;

impl Confinement {
    /// Starts a shell that does nothing, confined as the children of each of the policy's rules
    /// would be. None of the policy's own programs is started.
    pub fn try_children(&self, policy: &Policy) -> ChildTrial {
        let mut trial = ChildTrial {
            failure: self.shortfall().filter(|_| policy.confines_children()),
            has_private_view: false,
            lack_of_private_view: None,
            lack_of_exact_limits: policy.cgroup().is_none().then(|| HOW_TO_GET_A_CGROUP.into()),
            caveats: Vec::new(),
        };
        if trial.failure.is_none() {
            trial.failure = trial.run(policy).err().map(|error| error.to_string());
        }
        if trial.failure.is_none() && policy.confines_children() {
            trial.caveats.extend(self.caveats(trial.has_private_view));
        }
        trial
    }

    fn caveats(&self, has_view: bool) -> Vec<String> {
        let setting = |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        let yama = setting("yama/ptrace_scope").map_or(0, |it| it.trim().parse().unwrap_or(0));
        let dumps = setting("core_pattern").unwrap_or_default();
        let may_dump = getrlimit(Resource::RLIMIT_CORE).is_ok_and(|(_, hard)| hard > 0);
        let is_root = nix::unistd::getuid().is_root();
        let all = [
            (
                self.landlock_abi == Some(1),
                "Landlock ABI 1 refuses to rename or link a file into another folder: `mv` copies instead, but git and some build tools fail; Linux 5.19 lifts this",
            ),
            (
                is_root,
                "the kernel exempts root from the limit on children's processes: use --max-total-processes",
            ),
            (
                !is_root && !has_view,
                "with no private view, a limit on children's processes counts all of this user's, and there is none by default",
            ),
            (
                yama >= if has_view { 3 } else { 2 },
                "kernel.yama.ptrace_scope keeps the host from reading children's memory, so their chmod, utime and sockets fail",
            ),
            (
                dumps.starts_with('@') || dumps.starts_with('|') && !may_dump,
                "the system's crash handler gets a crashed child's memory: only a piped one can be stopped, and only if `ulimit -Hc` is not 0",
            ),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

impl ChildTrial {
    fn run(&mut self, policy: &Policy) -> Result<()> {
        let launcher = Launcher::default();
        launcher.lower_totals_to(policy);
        if policy.cgroup().is_some() {
            // Any total has the cgroup tried.
            lock(&launcher.totals).processes.get_or_insert(u64::MAX);
        }
        self.has_private_view = true;
        let outcome = policy
            .trial_rules()?
            .into_iter()
            .try_for_each(|rule| wait::block_on(self.start_one(&launcher, policy, rule)));
        self.has_private_view &= outcome.is_ok();
        outcome
    }

    async fn start_one(&mut self, launcher: &Launcher, policy: &Policy, rule: Rule) -> Result<()> {
        if self.caveats.is_empty() {
            self.caveats.extend(grant_closed_to_root(policy, &rule));
        }
        let dir = rule.dir.as_ref().map(|dir| dir.held.clone());
        let policy = &policy.with_matches_excluded()?;
        let prepared = launcher.prepare_jail(policy, &rule.into(), Extras::default(), None)?;
        self.has_private_view &= prepared.jail.view.is_some();
        if let Some(cause) = &prepared.jail.lack_of_view {
            self.lack_of_private_view = Some(cause.to_string());
        }
        let null = File::options().read(true).write(true).open("/dev/null");
        let null: Arc<OwnedFd> = Arc::new(null.doing("cannot open /dev/null")?.into());
        let invocation =
            Invocation { dir, ..Invocation::new(&["-c", ":"], [null.clone(), null.clone(), null]) };
        match launcher.start(&prepared, invocation).await?.wait().await {
            Some(ExitStatus::Code(0)) => Ok(()),
            Some(status) => fail!(
                Io,
                "a shell that does nothing ended with {status}: check the limits on children, and that no exclusion covers the system's libraries"
            ),
            None => fail!(Io, "a child's exit status was lost, since the host ignores SIGCHLD"),
        }
    }
}
