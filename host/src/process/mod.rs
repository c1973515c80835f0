//! Starting processes, and making sure that none outlives its handle or the host.

mod exec;
mod process;
mod raw;
mod sessions;
mod spawner;
mod watchdog;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(crate) use exec::{Exec, Program, rlimits};
pub(crate) use process::Process;
pub(crate) use sessions::Sessions;

use crate::base::error::{Doing, Result};
use crate::base::lock::lock;
use crate::confine::Profile;
use spawner::Spawner;
use watchdog::Watchdog;

/// The threads and the watchdog behind one team's children. Nothing starts before the first child.
#[derive(Default)]
pub(crate) struct Launcher(Mutex<Option<Services>>);

/// The watchdog is last, so that it goes last.
struct Services {
    spawners: HashMap<Profile, Spawner>,
    sessions: Arc<Sessions>,
    watchdog: Watchdog,
}

impl Launcher {
    fn with_services<T>(&self, work: impl FnOnce(&mut Services) -> Result<T>) -> Result<T> {
        match &mut *lock(&self.0) {
            Some(services) => work(services),
            vacant => {
                let sessions = Arc::new(Sessions::new());
                let watchdog = Watchdog::start(sessions.clone())?;
                work(vacant.insert(Services { spawners: HashMap::new(), sessions, watchdog }))
            }
        }
    }

    /// A new private folder, which is removed when the team ends or the host dies.
    pub(crate) fn temp_dir(&self) -> Result<PathBuf> {
        self.with_services(|services| {
            let made =
                tempfile::Builder::new().prefix("").tempdir_in(services.watchdog.temp_root());
            Ok(made.doing("cannot make a TMPDIR for children")?.keep())
        })
    }

    pub(crate) async fn start(&self, exec: Exec) -> Result<Process> {
        self.with_services(|services| {
            let spawner = match services.spawners.entry(exec.jail.profile) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(Spawner::start(exec.jail.profile, &services.sessions)?)
                }
            };
            Ok(spawner.submit(exec))
        })?
        .process()
        .await
    }
}
