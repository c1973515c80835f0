//! The thread that takes the calls which the filter hands over to the handlers that want them.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::libc::seccomp_notif;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::brokered::BrokeredJail;
use super::handler::Answer;
use super::syscall::Syscall;
use crate::base::lock::lock;
use crate::base::quota::Quota;
use crate::confine::family::Families;
use crate::confine::seccomp::bpf::Action;
use crate::confine::seccomp::filter::Filter;
use crate::confine::seccomp::listener::Listener;
use crate::confine::sys::kernel::drop_privileges;

/// Each takes a thread. Beyond this, a call fails with `EAGAIN`.
const MAX_SLOW_ANSWERS: u64 = 256;
/// Calls that have been received and not yet dispatched. Beyond this, a call fails with `EAGAIN`.
const MAX_QUEUED: usize = 4096;

pub(crate) struct Broker {
    stop: PipeWriter,
    threads: Vec<JoinHandle<()>>,
}

/// Takes calls from the kernel. It allocates nothing.
struct Receiver {
    listener: Arc<Listener>,
    stopped: io::PipeReader,
    /// The host's own thread under the filter.
    spawner: Pid,
}

struct Dispatcher {
    listener: Arc<Listener>,
    filter: Arc<Filter>,
    families: Arc<Families<BrokeredJail>>,
    slow_answers: Arc<Quota>,
}

/// Between a receiver and a dispatcher on two threads. None tells the dispatcher to stop.
struct Queue {
    notices: Mutex<VecDeque<Option<seccomp_notif>>>,
    changed: Condvar,
}

impl Broker {
    /// The thread `spawner` has installed `filter`, which gave it `listener`.
    pub fn start(
        listener: Listener,
        filter: Arc<Filter>,
        families: Arc<Families<BrokeredJail>>,
        spawner: Pid,
    ) -> io::Result<Self> {
        listener.prefer_one_cpu();
        let listener = Arc::new(listener);
        let (stopped, stop) = io::pipe()?;
        let receiver = Receiver { listener: listener.clone(), stopped, spawner };
        let slow_answers = Quota::new(MAX_SLOW_ANSWERS);
        let dispatcher = Dispatcher { listener, filter, families, slow_answers };
        let mut broker = Self { stop, threads: Vec::new() };
        if !dispatcher.filter.hands_over_every_open() {
            broker.add_thread(move || receiver.run(|notice| dispatcher.dispatch(&notice)))?;
            return Ok(broker);
        }

        // The C library's allocator can open a file while it holds a lock. If the spawner does that,
        // its answer must come from a thread that is never waiting for the same lock.
        let notices = VecDeque::with_capacity(MAX_QUEUED + 1).into();
        let queue = Arc::new(Queue { notices, changed: Condvar::new() });
        let own_queue = queue.clone();
        broker.add_thread(move || {
            receiver.run(|notice| {
                if !own_queue.push(Some(notice)) {
                    receiver.listener.finish(notice.id, Err(Errno::EAGAIN));
                }
            });
            own_queue.push(None);
        })?;
        broker.add_thread(move || {
            std::iter::from_fn(|| queue.pop()).for_each(|notice| dispatcher.dispatch(&notice));
        })?;
        Ok(broker)
    }

    fn add_thread(&mut self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (report, readiness) = mpsc::channel();
        let thread = thread::Builder::new().name("lockgate-broker".into()).spawn(move || {
            // It acts for children, so it may do no more than they could.
            let prepared = drop_privileges().and_then(|()| SigSet::all().thread_block());
            let _ = report.send(prepared);
            if prepared.is_ok() {
                work();
            }
        })?;
        self.threads.push(thread);
        Ok(readiness.recv().map_err(io::Error::other)??)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = crate::base::sys::write_quietly(self.stop.as_fd(), b".");
        // A handler can hold the last reference to what owns the broker.
        for thread in self.threads.drain(..).filter(|it| it.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

impl Receiver {
    fn run(&self, pass_on: impl Fn(seccomp_notif)) {
        while self.has_call() {
            match self.listener.receive() {
                Ok(own) if own.pid == self.spawner.as_raw() as u32 => self.listener.proceed(own.id),
                Ok(notice) => pass_on(notice),
                Err(_) => {}
            }
        }
    }

    /// Waits for a call. False once it is time to stop, or nothing is left under the filter.
    fn has_call(&self) -> bool {
        let fds = [self.listener.as_fd(), self.stopped.as_fd()];
        let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // A signal that comes while the kernel waits for the listener's lock shows as POLLERR.
        while poll(&mut fds, PollTimeout::NONE) == Err(Errno::EINTR)
            || fds[0].revents() == Some(PollFlags::POLLERR)
        {}
        fds[0].revents() == Some(PollFlags::POLLIN) && fds[1].any() == Some(false)
    }
}

impl Queue {
    /// False if it is full.
    fn push(&self, notice: Option<seccomp_notif>) -> bool {
        let mut notices = lock(&self.notices);
        let has_room = notice.is_none() || notices.len() < MAX_QUEUED;
        notices.extend(has_room.then_some(notice));
        drop(notices);
        self.changed.notify_one();
        has_room
    }

    fn pop(&self) -> Option<seccomp_notif> {
        let notices = self.changed.wait_while(lock(&self.notices), |notices| notices.is_empty());
        notices.ok()?.pop_front()?
    }
}

impl Dispatcher {
    fn dispatch(&self, notice: &seccomp_notif) {
        let Some((family, jail)) = self.families.of(notice.pid as i32) else {
            // Its family has ended, so it has been killed.
            return self.listener.finish(notice.id, Err(Errno::ESRCH));
        };
        let name = self.filter.name(notice.data.nr.into());
        let call = Syscall::new(self.listener.clone(), notice, name, family, jail.jail.clone());
        let answer = jail.handle(&call);
        let answer = answer.unwrap_or_else(|| match *self.filter.action(call.number, &call.args) {
            Action::Allow => Answer::Proceed,
            Action::Refuse(errno) => Answer::Refuse(errno),
            Action::Lack(errno) => Answer::Return(Err(errno)),
            Action::Ignore => Answer::Return(Ok(())),
            Action::Notify | Action::If(..) => Answer::Return(Err(Errno::ENOSYS)),
        });
        if !matches!(answer, Answer::Later(_)) {
            return jail.answer(&call, answer);
        }
        let started = self.slow_answers.charge(1).and_then(|charge| {
            let work = move || {
                jail.answer(&call, answer);
                drop(charge);
            };
            thread::Builder::new().name("lockgate-answer".into()).spawn(work).ok()
        });
        if started.is_none() {
            self.listener.finish(notice.id, Err(Errno::EAGAIN));
        }
    }
}
