//! Starting processes, and making sure that none outlives its handle or the host.

mod child;
mod exec;
mod prepare;
mod reaper;
mod spawner;
mod sweep;
mod trial;
mod verdict;
mod watchdog;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(crate) use child::Process;
pub(crate) use prepare::{Invocation, PreparedJail};

use crate::base::error::{Doing, Result, fail};
use crate::base::lock::lock;
use crate::confine::{
    BrokeredJail, Extras, Families, PrivateFolders, Profile, grant_closed_to_root,
};
use crate::policy::{Exclusion, Policy, Rule};
use exec::Exec;
use spawner::Spawner;
use sweep::ProcessList;
use watchdog::Watchdog;

/// The threads and the watchdog behind one team's children. Nothing starts before the first child.
#[derive(Default)]
pub(crate) struct Launcher {
    phase: Mutex<Phase>,
    /// Set once the user has been told of a grant that root's children cannot use.
    has_warned: AtomicBool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Unused,
    Serving(Services),
    Ended,
}

/// The watchdog is last, so that it goes last.
struct Services {
    /// One for each seccomp filter, and one for children that have none.
    spawners: Vec<(Option<Profile>, Spawner)>,
    tracking: Arc<Tracking>,
    watchdog: Watchdog,
}

/// What it takes to end a team's children. It is opened beforehand, so that ending them needs nothing new.
struct Tracking {
    families: Arc<Families>,
    processes: Mutex<ProcessList>,
}

impl Launcher {
    fn with_services<T>(&self, work: impl FnOnce(&mut Services) -> Result<T>) -> Result<T> {
        match &mut *lock(&self.phase) {
            Phase::Serving(services) => work(services),
            Phase::Ended => fail!(Cancelled, "the children have been ended"),
            unused => {
                let families = Arc::new(Families::new());
                let processes = ProcessList::open().doing("cannot open /proc")?.into();
                let watchdog = Watchdog::start(families.clone())?;
                let tracking = Arc::new(Tracking { families, processes });
                let mut services = Services { spawners: Vec::new(), tracking, watchdog };
                let result = work(&mut services);
                *unused = Phase::Serving(services);
                result
            }
        }
    }

    /// Prepares all that the children of `rule` share. That costs several times what a spawn does. The
    /// new jail takes over the private folders of the `previous` one.
    pub fn prepare_jail(
        &self,
        policy: &Policy,
        rule: &Arc<Rule>,
        extras: Extras,
        previous: Option<&PreparedJail>,
    ) -> Result<PreparedJail> {
        if let Some(warning) = grant_closed_to_root(policy, rule)
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!("{warning}");
        }
        let folders = match previous {
            Some(previous) => previous.jail.folders_for_successor()?,
            None => {
                let scratch = self.with_services(|services| Ok(services.watchdog.scratch()))?;
                PrivateFolders::new(&scratch)?
            }
        };
        Ok(PreparedJail::new(policy, rule, BrokeredJail::new(policy, rule, folders, extras)?))
    }

    /// If the processes of a jail can reach one of `exclusions`, kills them and lets no more start there.
    pub fn close_if_reaching(&self, prepared: &PreparedJail, exclusions: &[Exclusion]) {
        let tracking = match &*lock(&self.phase) {
            Phase::Serving(services) if prepared.jail.reaches(exclusions) => {
                services.tracking.clone()
            }
            _ => return,
        };
        // A new child takes its mark and then checks this, so it is either found or gives up.
        prepared.jail.close();
        let is_inside = |pid| {
            tracking.families.of(pid).is_some_and(|(_, jail)| Arc::ptr_eq(&jail, &prepared.jail))
        };
        tracking.kill_all(is_inside);
    }

    /// Stops the threads, and has the watchdog kill what is left and remove the private folders.
    pub fn end(&self) {
        let services = std::mem::replace(&mut *lock(&self.phase), Phase::Ended);
        drop(services);
    }

    pub async fn start(&self, jail: &PreparedJail, invocation: Invocation) -> Result<Process> {
        let exec = jail.prepare(invocation)?;
        self.with_services(|services| Ok(services.spawner_for(&exec)?.submit(exec)))?
            .process()
            .await
    }
}

impl Tracking {
    fn kill_all(&self, is_chosen: impl Fn(i32) -> bool) {
        if let Err(errno) = lock(&self.processes).kill_all(is_chosen) {
            tracing::warn!("some descendants of children may still be running: {errno}");
        }
    }
}

impl Services {
    fn spawner_for(&mut self, exec: &Exec) -> Result<&mut Spawner> {
        let profile = exec.jail.profile.as_ref();
        let known = self.spawners.iter().position(|(known, _)| known.as_ref() == profile);
        let index = known.unwrap_or(self.spawners.len());
        if known.is_none() {
            self.spawners.push((profile.cloned(), Spawner::start(profile, &self.tracking)?));
        }
        Ok(&mut self.spawners[index].1)
    }
}
