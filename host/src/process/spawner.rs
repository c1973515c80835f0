//! The thread that children are cloned from. They inherit its filter and its lack of privileges.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, gettid};
use tokio::sync::oneshot;

use super::exec::{Exec, SpawnContext};
use super::progress::SharedProgress;
use super::{Process, Tracking};
use crate::base::error::{Doing, Error, ErrorKind, Result, fail};
use crate::confine::raw::Stack;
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
    /// With no profile, its children have no filter and keep their privileges.
    pub fn start(profile: Option<&Profile>, tracking: &Arc<Tracking>) -> Result<Self> {
        let filter = profile.map(|profile| Arc::new(Filter::new(profile.clone())));
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, readiness) = mpsc::channel();
        let own_filter = filter.clone();
        let mut context = SpawnContext {
            tracking: tracking.clone(),
            key: filter.as_ref().map_or(0, |filter| filter.key),
            stack: Stack::new(),
            progress: SharedProgress::new().doing("cannot map a page")?,
        };
        let work = move || {
            let install = |filter: Arc<Filter>| drop_privileges().and_then(|()| filter.install());
            let prepared = prepare_thread().and_then(|()| own_filter.map(install).transpose());
            let is_ready = prepared.is_ok();
            let _ = report.send((gettid(), prepared));
            while is_ready && let Ok((exec, reply)) = queue.recv() {
                let _ = reply.send(exec.start(&mut context));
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
        if let Some((listener, filter)) = prepared.map_err(no_filter)?.zip(filter) {
            let broker = Broker::start(listener, filter, tracking.families.clone(), tid);
            spawner.broker = Some(broker.doing("cannot start the seccomp broker")?);
        }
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

fn no_filter(errno: Errno) -> Error {
    let doing = "cannot confine children: installing the seccomp filter";
    let advice = match errno {
        Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM => return Error::os(doing, errno),
        Errno::EBUSY => {
            "a process can have one seccomp listener, and what runs this one has taken it. Under WSL2, set networkingMode=nat in .wslconfig. Elsewhere, run outside that sandbox, or turn off its system call interception"
        }
        _ => "a container's own seccomp profile must allow the `seccomp` and `prctl` calls",
    };
    Error::new(ErrorKind::Unsupported, format!("{doing}: {}; {advice}", errno.desc()))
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
