//! The thread that makes and relays children's connections, so that a slow one holds up nobody.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};

use crate::base::lock::lock;
use crate::wait::CancelToken;

pub(super) struct Reactor {
    pub tasks: Handle,
    stop: CancelToken,
    thread: Option<JoinHandle<()>>,
}

impl Reactor {
    /// The team's reactor, which runs for as long as somebody holds it.
    pub fn of(slot: &Mutex<Weak<Self>>) -> io::Result<Arc<Self>> {
        let mut slot = lock(slot);
        let reactor = slot.upgrade().map_or_else(|| Self::start().map(Arc::new), Ok)?;
        *slot = Arc::downgrade(&reactor);
        Ok(reactor)
    }

    fn start() -> io::Result<Self> {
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
        let thread = thread::Builder::new().name("lockgate-net".into()).spawn(work)?;
        let tasks = readiness.recv().map_err(io::Error::other)??;
        Ok(Self { tasks, stop, thread: Some(thread) })
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.stop.cancel();
        // One of its own tasks may have been the last holder.
        let others = self.thread.take().filter(|it| it.thread().id() != thread::current().id());
        if let Some(thread) = others {
            let _ = thread.join();
        }
    }
}
