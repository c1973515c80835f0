//! The thread that acts on children while nobody waits for them: at a deadline or a total limit, on a
//! cancellation and on the command's signals. It exists only where one of those can happen.

use std::io;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use tokio::sync::Notify;

use super::{Children, JobControl, Oversight, Owner};
use crate::wait::{self, CancelToken};

pub(super) struct Monitor {
    thread: Option<JoinHandle<()>>,
    stop: CancelToken,
    changed: Arc<Notify>,
}

impl Monitor {
    pub fn start(owner: Weak<Owner>, oversight: Oversight) -> io::Result<Self> {
        let (stop, changed) = (CancelToken::new(), Arc::new(Notify::new()));
        let (own_stop, own_changed) = (stop.clone(), changed.clone());
        let job_control = oversight.job_control.clone();
        let work = move || {
            wait::block_on(own_stop.guard(run(&owner, &oversight, &own_changed)));
            oversight.job_control.iter().for_each(|control| control.set_served(false));
        };
        let thread = thread::Builder::new().name("lockgate-monitor".into()).spawn(work)?;
        job_control.iter().for_each(|control| control.set_served(true));
        Ok(Self { thread: Some(thread), stop, changed })
    }

    /// Has it look at the children again.
    pub fn wake(&self) {
        self.changed.notify_one();
    }
}

async fn run(owner: &Weak<Owner>, oversight: &Oversight, changed: &Notify) {
    while let Some(children) = owner.upgrade().map(Children) {
        if oversight.cancel.as_ref().is_some_and(CancelToken::is_cancelled) {
            return children.end();
        }
        if let Some(control) = oversight.job_control.as_ref().filter(|it| it.wants_stop()) {
            children.suspend(control);
        }
        let next_look = children.enforce();
        drop(children);
        tokio::select! {
            () = changed.notified() => {}
            () = wait::until(next_look) => {}
            () = if_any(oversight.cancel.as_ref().map(CancelToken::cancelled)) => {}
            () = if_any(oversight.job_control.as_ref().map(JobControl::rung)) => {}
        }
    }
}

async fn if_any(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => std::future::pending().await,
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop.cancel();
        // The monitor itself can be the one to end the children, or to drop their owner.
        if let Some(thread) =
            self.thread.take().filter(|it| it.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
