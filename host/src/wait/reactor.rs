//! A thread that drives sockets and timers for code that has no runtime of its own.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};

use super::CancelToken;
use crate::base::fork::ForkMark;

/// Dropping it drops its tasks, and ends the thread.
pub(crate) struct Reactor {
    pub tasks: Handle,
    stop: CancelToken,
    thread: Option<JoinHandle<()>>,
    home: ForkMark,
}

impl Reactor {
    pub fn start(thread_name: &str) -> io::Result<Self> {
        let (report, readiness) = std::sync::mpsc::channel();
        let stop = CancelToken::new();
        let stopped = stop.clone();
        // The runtime is built on its thread, because tokio panics if one is dropped inside another.
        let work = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = report.send(Ok(runtime.handle().clone()));
                runtime.block_on(stopped.cancelled());
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name(thread_name.into()).spawn(work)?;
        let tasks = readiness.recv().map_err(io::Error::other)??;
        Ok(Self { tasks, stop, thread: Some(thread), home: ForkMark::of_this_process() })
    }

    /// Whether this is a forked copy, which has no thread and so runs no task.
    #[inline]
    pub fn is_in_fork(&self) -> bool {
        self.home.is_in_fork()
    }

    /// Whether the caller is one of this reactor's tasks, and so must not block on another.
    pub fn is_current(&self) -> bool {
        self.thread.as_ref().is_some_and(|own| own.thread().id() == thread::current().id())
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if self.is_in_fork() {
            return std::mem::forget(self.thread.take());
        }
        self.stop.cancel();
        if !self.is_current() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}
