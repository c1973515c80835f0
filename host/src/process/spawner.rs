//! The thread that children are cloned from. They inherit its filter and its lack of privileges.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, gettid};
use tokio::sync::oneshot;

use super::raw::Stack;
use super::{Exec, Process, Sessions};
use crate::base::error::{Doing, Result, fail};
use crate::confine::{Broker, Filter, Profile, drop_privileges};

type Job = (Exec, oneshot::Sender<Result<Process>>);

pub(super) struct Spawner {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    broker: Option<Broker>,
    tid: Pid,
    /// The CPU that the thread is held to.
    cpu: Option<usize>,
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
            let _ = report.send((gettid(), prepared));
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
        let Ok((tid, prepared)) = readiness.recv() else {
            fail!(Io, "the thread that starts children has ended")
        };
        let mut spawner =
            Self { jobs: Some(jobs), thread: Some(thread), broker: None, tid, cpu: None };
        let listener = match prepared {
            Ok(listener) => listener,
            Err(errno) => fail!(
                Unsupported,
                "cannot confine children: installing the seccomp filter: {}",
                errno.desc()
            ),
        };
        let broker = listener.map(|listener| Broker::start(listener, sessions.clone()));
        spawner.broker = broker.transpose().doing("cannot start the seccomp supervisor")?;
        Ok(spawner)
    }

    /// The caller is about to sleep, and waking an idle CPU instead would add a tenth to the spawn.
    fn follow_caller(&mut self) -> nix::Result<()> {
        let (here, mut only) = (sched_getcpu()?, CpuSet::new());
        if self.cpu.replace(here) != Some(here) {
            // A child could not be given back a mask that cannot be read.
            sched_getaffinity(Pid::this())?;
            only.set(here)?;
            sched_setaffinity(self.tid, &only)?;
        }
        Ok(())
    }

    pub fn submit(&mut self, exec: Exec) -> Starting {
        let _ = self.follow_caller();
        let (reply, started) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send((exec, reply));
        }
        Starting(started)
    }
}

fn prepare_thread() -> nix::Result<()> {
    // Were SIGCHLD blocked here, each child's end would interrupt one of the host's other threads.
    let mut others = SigSet::all();
    others.remove(Signal::SIGCHLD);
    others.thread_block()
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
