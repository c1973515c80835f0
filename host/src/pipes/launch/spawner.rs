//! The thread that children are cloned from. They inherit its filter and its lack of privileges.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::raw::Stack;
use super::{Exec, Process, Sessions};
use crate::error::{Doing, Result, fail};
use crate::pipes::confine::{Broker, Filter, Profile, drop_privileges};

type Job = (Exec, oneshot::Sender<Result<Process>>);

pub(super) struct Spawner {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    broker: Option<Broker>,
}

/// A child that is being started. Dropping this kills it.
pub(super) struct Starting(oneshot::Receiver<Result<Process>>);

impl Spawner {
    pub fn start(profile: Profile, sessions: &Arc<Sessions>) -> Result<Self> {
        let filter = match profile {
            Profile::Confined { network } => Some(Filter::new(network)),
            Profile::Unconfined => None,
        };
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, readiness) = mpsc::channel();
        let own_sessions = sessions.clone();
        let work = move || {
            let prepared = prepare_thread().and_then(|()| {
                filter
                    .as_ref()
                    .map(|filter| drop_privileges().and_then(|()| filter.install()))
                    .transpose()
            });
            let is_ready = prepared.is_ok();
            let _ = report.send(prepared);
            let (setsid_key, mut stack) =
                (filter.map_or(0, |filter| filter.setsid_key), Stack::new());
            while is_ready && let Ok((exec, reply)) = queue.recv() {
                let _ = reply.send(exec.start(&own_sessions, setsid_key, &mut stack));
            }
        };
        let thread = thread::Builder::new()
            .name("lockgate-spawn".into())
            .spawn(work)
            .doing("cannot start a thread")?;
        let mut spawner = Self { jobs: Some(jobs), thread: Some(thread), broker: None };
        let listener = match readiness.recv() {
            Ok(Ok(listener)) => listener,
            Ok(Err(errno)) => fail!(
                Unsupported,
                "cannot confine children: installing the seccomp filter: {}",
                errno.desc()
            ),
            Err(_) => fail!(Io, "the thread that starts children has ended"),
        };
        let broker = listener.map(|listener| Broker::start(listener, sessions.clone()));
        spawner.broker = broker.transpose().doing("cannot start the seccomp supervisor")?;
        Ok(spawner)
    }

    pub fn submit(&self, exec: Exec) -> Starting {
        let (reply, started) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send((exec, reply));
        }
        Starting(started)
    }
}

fn prepare_thread() -> nix::Result<()> {
    // Children should not be tied to the CPU of whichever pinned worker spawned first.
    if let Ok(cpus) = sched_getaffinity(Pid::this()) {
        let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
    }
    // No handler of the host's may run in a child that still shares its memory.
    SigSet::all().thread_block()
}

impl Starting {
    pub async fn process(self) -> Result<Process> {
        match self.0.await {
            Ok(started) => started,
            Err(_) => fail!(Io, "the thread that starts children has ended"),
        }
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
