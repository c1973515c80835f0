//! Starting processes, and making sure that none outlives its handle or the host.

mod child;
mod exec;
mod launch;
mod spawner;
mod sweep;
mod trial;
mod watchdog;

use std::sync::{Arc, Mutex};

pub(crate) use child::Process;
pub(crate) use launch::{Invocation, Station};

use crate::base::error::{Doing, Result};
use crate::base::lock::lock;
use crate::confine::{BrokeredJail, Extras, Families, Profile};
use crate::policy::{Policy, Rule};
use exec::Exec;
use spawner::Spawner;
use sweep::ProcessList;
use watchdog::Watchdog;

/// The threads and the watchdog behind one team's children. Nothing starts before the first child.
#[derive(Default)]
pub(crate) struct Launcher(Mutex<Option<Services>>);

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
        match &mut *lock(&self.0) {
            Some(services) => work(services),
            vacant => {
                let families = Arc::new(Families::new());
                let processes = ProcessList::open().doing("cannot open /proc")?.into();
                let watchdog = Watchdog::start(families.clone())?;
                let tracking = Arc::new(Tracking { families, processes });
                work(vacant.insert(Services { spawners: Vec::new(), tracking, watchdog }))
            }
        }
    }

    /// Prepares all that the children of `rule` share. That costs several times what a spawn does.
    pub(crate) fn station(
        &self,
        policy: &Policy,
        rule: &Arc<Rule>,
        extras: Extras,
    ) -> Result<Station> {
        let scratch = self.with_services(|services| Ok(services.watchdog.scratch()))?;
        let jail = BrokeredJail::new(policy, rule, &scratch, extras)?;
        Ok(Station::new(policy, rule, jail))
    }

    pub(crate) async fn start(
        &self,
        station: &Station,
        invocation: Invocation<'_>,
    ) -> Result<Process> {
        let exec = station.prepare(invocation)?;
        self.with_services(|services| Ok(services.spawner_for(&exec)?.submit(exec)))?
            .process()
            .await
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
