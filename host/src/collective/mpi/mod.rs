//! Collectives across nodes, on MPI.
//!
//! One thread makes every MPI call, and none that blocks for long. Workers send it requests.

mod agreement;
mod counters;
mod files;
mod server;
mod transfer;
mod wire;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Node;
use crate::base::error::{Doing, Result, fail};
use crate::collective::{Remote, Round};
use crate::policy::Policy;
use crate::wait;
use counters::Counters;
use server::{Request, Server};
use wire::{Layout, Wire};

/// MPI can be started only once in a process.
static LINK: OnceLock<Link> = OnceLock::new();

pub(super) struct Link {
    layout: Layout,
    requests: mpsc::Sender<Request>,
    counters: Arc<Counters>,
    is_finishing: Arc<AtomicBool>,
}

impl Link {
    pub fn start(workers: u32) -> Result<(&'static Self, Node)> {
        let (started, link) = mpsc::channel();
        let serve = move || match files::keeping_new_descriptors(|| Wire::start(workers)) {
            Ok(wire) => {
                let (requests, inbox) = mpsc::channel();
                let is_finishing = Arc::<AtomicBool>::default();
                let _ = started.send(Ok(Self {
                    layout: wire.layout.clone(),
                    requests,
                    counters: wire.counters.clone(),
                    is_finishing: is_finishing.clone(),
                }));
                Server::new(wire, is_finishing).run(&inbox);
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let thread = thread::Builder::new().name("lockgate-mpi".into()).spawn(serve);
        thread.doing("cannot start MPI's thread")?;
        let Ok(link) = link.recv() else { fail!(Io, "MPI could not start") };
        let link = link?;
        // Under another MPI's launcher each copy is a job of its own, and would do all of the work.
        let launched = Node::from_env().map_or(1, Node::count);
        if link.layout.nodes() == 1 && launched > 1 {
            fail!(
                Unsupported,
                "a launcher started {launched} copies, but MPI sees only this one: use the launcher of the MPI that Lockgate was built with"
            );
        }
        let place = Node::new(link.layout.node, link.layout.nodes())?;
        Ok((LINK.get_or_init(|| link), place))
    }

    /// The other nodes, if there are any.
    pub fn remote() -> Option<&'static dyn Remote> {
        LINK.get().filter(|link| link.layout.nodes() > 1).map(|link| link as _)
    }

    pub fn check_out_of_reach(&self, policy: &Policy) -> Result<()> {
        files::check_out_of_reach(policy)
    }

    pub fn finish(&self, status: u8, timeout: Option<Duration>) {
        self.is_finishing.store(true, SeqCst);
        let deadline = wait::deadline(timeout);
        let _ = wait::block_on(self.ask(|done| Request::Finish { status, deadline, done }));
    }

    /// If the thread has ended, the answer is that the channel has closed.
    fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply));
        answer
    }
}

impl Remote for Link {
    fn ranks(&self) -> (Range<u32>, u32) {
        (self.layout.ranks_of(self.layout.node), self.layout.ranks())
    }

    fn extend(&self, name: &str, round: Arc<Round>) -> oneshot::Receiver<Result<()>> {
        self.ask(|reply| Request::Extend { name: name.into(), round, reply })
    }

    fn add(&self, name: &str, delta: i64) -> oneshot::Receiver<Result<i64>> {
        if self.layout.node != counters::KEEPER {
            return self.ask(|reply| Request::Add { name: name.into(), delta, reply });
        }
        let (reply, answer) = oneshot::channel();
        let _ = reply.send(Ok(self.counters.add(name.as_bytes(), delta)));
        answer
    }
}
