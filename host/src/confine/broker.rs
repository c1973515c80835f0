//! The thread that takes the calls which the filter hands over to the handlers that want them.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::libc::seccomp_notif;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::bpf::Action;
use super::call::Call;
use super::family::Families;
use super::filter::Filter;
use super::handler::Answer;
use super::kernel::drop_privileges;
use super::listener::Listener;
use crate::base::quota::Quota;

/// Each takes a thread. Beyond this, a call fails with `EAGAIN`.
const MAX_SLOW_ANSWERS: u64 = 256;

pub(crate) struct Broker {
    stop: PipeWriter,
    thread: Option<JoinHandle<()>>,
}

struct Dispatcher {
    listener: Arc<Listener>,
    filter: Arc<Filter>,
    families: Arc<Families>,
    /// The host's own thread under the filter.
    spawner: Pid,
    slow_answers: Arc<Quota>,
}

impl Broker {
    /// The thread `spawner` has installed `filter`, which gave it `listener`.
    pub fn start(
        listener: Listener,
        filter: Arc<Filter>,
        families: Arc<Families>,
        spawner: Pid,
    ) -> io::Result<Self> {
        listener.prefer_one_cpu();
        let slow_answers = Quota::new(MAX_SLOW_ANSWERS);
        let dispatcher =
            Dispatcher { listener: listener.into(), filter, families, spawner, slow_answers };
        let (stopped, stop) = io::pipe()?;
        let (report, readiness) = mpsc::channel();
        let thread = thread::Builder::new().name("lockgate-broker".into()).spawn(move || {
            // It acts for children, so it may do no more than they could.
            let prepared = drop_privileges().and_then(|()| SigSet::all().thread_block());
            let _ = report.send(prepared);
            while prepared.is_ok() && has_call(&dispatcher.listener, &stopped) {
                if let Ok(notice) = dispatcher.listener.receive() {
                    dispatcher.dispatch(&notice);
                }
            }
        })?;
        let broker = Self { stop, thread: Some(thread) };
        readiness.recv().map_err(io::Error::other)??;
        Ok(broker)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = crate::base::sys::write_quietly(self.stop.as_fd(), b".");
        // A handler can hold the last reference to what owns the broker.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}

/// Waits for a call. False once it is time to stop, or nothing is left under the filter.
fn has_call(listener: &Listener, stopped: &io::PipeReader) -> bool {
    let mut fds = [listener.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    // A signal that comes while the kernel waits for the listener's lock shows as POLLERR.
    while poll(&mut fds, PollTimeout::NONE) == Err(Errno::EINTR)
        || fds[0].revents() == Some(PollFlags::POLLERR)
    {}
    fds[0].revents() == Some(PollFlags::POLLIN) && fds[1].any() == Some(false)
}

impl Dispatcher {
    fn dispatch(&self, notice: &seccomp_notif) {
        if notice.pid == self.spawner.as_raw() as u32 {
            return self.listener.proceed(notice.id);
        }
        let Some(family) = self.families.of(notice.pid as i32) else {
            // Its family has ended, so it has been killed.
            return self.listener.finish(notice.id, Err(Errno::ESRCH));
        };
        let name = self.filter.name(notice.data.nr.into());
        let call = Call::new(self.listener.clone(), notice, name, family);
        let answer = call.jail().handle(&call);
        let answer = answer.unwrap_or_else(|| match *self.filter.action(call.number, &call.args) {
            Action::Allow => Answer::Proceed,
            Action::Refuse(errno) => Answer::Refuse(errno),
            Action::Lack(errno) => Answer::Return(Err(errno)),
            Action::Ignore => Answer::Return(Ok(())),
            Action::Notify | Action::If(..) => Answer::Return(Err(Errno::ENOSYS)),
        });
        if !matches!(answer, Answer::Later(_)) {
            return call.answer(answer);
        }
        let started = self.slow_answers.charge(1).and_then(|charge| {
            let work = move || {
                call.answer(answer);
                drop(charge);
            };
            thread::Builder::new().name("lockgate-answer".into()).spawn(work).ok()
        });
        if started.is_none() {
            self.listener.finish(notice.id, Err(Errno::EAGAIN));
        }
    }
}
