//! The thread that answers the calls which the filter cannot judge.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::libc::{self, seccomp_notif};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, getsid};

use super::kernel::{Listener, Response, drop_privileges};
use super::metadata;
use crate::base::fd;
use crate::process::Sessions;

pub(crate) struct Broker {
    stop: PipeWriter,
    thread: Option<JoinHandle<()>>,
}

impl Broker {
    pub fn start(listener: Listener, sessions: Arc<Sessions>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let (report, readiness) = mpsc::channel();
        let thread = thread::Builder::new().name("lockgate-broker".into()).spawn(move || {
            // It acts for children, so it may do no more than they could.
            let dropped = drop_privileges();
            let _ = report.send(dropped);
            while dropped.is_ok() && has_call(&listener, &stopped) {
                if let Ok(call) = listener.receive() {
                    let verdict = judge(&listener, &call, &sessions)
                        .unwrap_or_else(|errno| Response::Return(Err(errno)));
                    listener.respond(&call, verdict);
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
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Waits for a call. False once it is time to stop, or nothing is left under the filter.
fn has_call(listener: &Listener, stopped: &io::PipeReader) -> bool {
    let mut fds =
        [listener.0.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    // A signal that comes while the kernel waits for the listener's lock shows as POLLERR.
    while poll(&mut fds, PollTimeout::NONE) == Err(Errno::EINTR)
        || fds[0].revents() == Some(PollFlags::POLLERR)
    {}
    fds[0].revents() == Some(PollFlags::POLLIN) && fds[1].any() == Some(false)
}

fn judge(listener: &Listener, call: &seccomp_notif, sessions: &Sessions) -> nix::Result<Response> {
    let session = getsid(Some(Pid::from_raw(call.pid as i32)))?;
    if libc::c_long::from(call.data.nr) == libc::SYS_setpgid {
        // Refused, a shell that is about to be killed would first complain on stderr.
        let is_allowed = sessions.allow_new_group(session);
        return Ok(if is_allowed { Response::Proceed } else { Response::Hold });
    }
    let jail = sessions.jail_of(session).ok_or(Errno::EPERM)?;
    let caller = fd::pin(format!("/proc/{}", call.pid).as_ref())?;
    if !listener.is_waiting(call) {
        return Err(Errno::ESRCH);
    }
    Ok(Response::Return(metadata::change(&caller, &call.data, &jail.writable)))
}
