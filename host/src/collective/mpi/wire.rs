//! The MPI calls. Each transfer is started without blocking, so that its wait can be given up.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, MatchedReceiveVec, Source};
use mpi::{Threading, ffi};

use super::counters::{self, Counters, KEEPER};
use crate::base::error::{Result, fail};
use crate::collective::Region;

const DATA: c_int = 0;
const COUNTER_QUESTION: c_int = 1;
const COUNTER_ANSWER: c_int = 2;

/// MPI makes progress only while it is called, so a wait polls. It naps between polls once it has
/// lasted this long, since the other node is then still computing.
const BUSY_POLLING: Duration = Duration::from_millis(5);
pub(super) const NAP: Duration = Duration::from_micros(200);

/// Which ranks are on which node.
#[derive(Clone)]
pub(super) struct Layout {
    /// This node's number.
    pub node: u32,
    /// Each node's first rank, and then the count of all ranks.
    edges: Arc<[u32]>,
}

impl Layout {
    pub fn nodes(&self) -> u32 {
        self.edges.len() as u32 - 1
    }

    pub fn ranks(&self) -> u32 {
        self.edges[self.edges.len() - 1]
    }

    pub fn ranks_of(&self, node: u32) -> Range<u32> {
        self.edges[node as usize]..self.edges[node as usize + 1]
    }

    pub fn node_of(&self, rank: u32) -> u32 {
        self.edges.partition_point(|&first| first <= rank) as u32 - 1
    }

    /// The other nodes, from the next one on, so that not all turn to the same node first.
    pub fn others(&self) -> impl DoubleEndedIterator<Item = u32> + use<> {
        let (node, nodes) = (self.node, self.nodes());
        (1..nodes).map(move |step| (node + step) % nodes)
    }
}

/// Transfers that MPI has started. Their buffers must stay valid until [`Wire::wait`] returns true.
#[derive(Default)]
#[must_use]
pub(super) struct Pending(Vec<ffi::MPI_Request>);

/// Whether a wait may nap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Patient,
    Urgent,
}

pub(super) struct Wire {
    universe: Universe,
    pub layout: Layout,
    pub counters: Arc<Counters>,
}

impl Wire {
    pub fn start(workers: u32) -> Result<Self> {
        let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) else {
            fail!(AlreadyExists, "MPI has already been started in this process");
        };
        let world = universe.world();
        let mut teams = vec![0u32; world.size() as usize];
        world.all_gather_into(&workers, &mut teams[..]);
        let ends = teams.iter().scan(0u32, |end, &team| {
            *end = end.saturating_add(team);
            Some(*end)
        });
        let edges = std::iter::once(0).chain(ends).collect();
        let layout = Layout { node: world.rank() as u32, edges };
        Ok(Self { universe, layout, counters: Arc::default() })
    }

    /// Polls until all are complete. False if `give_up` says so first: MPI then keeps the buffers.
    pub fn wait(
        &self,
        mut pending: Pending,
        pace: Pace,
        mut give_up: impl FnMut() -> bool,
    ) -> bool {
        let started = Instant::now();
        loop {
            let (count, mut complete) = (pending.0.len() as c_int, 0);
            // SAFETY: the list holds that many requests, which this thread started.
            unsafe {
                let ignored = ffi::RSMPI_STATUSES_IGNORE;
                ffi::MPI_Testall(count, pending.0.as_mut_ptr(), &mut complete, ignored);
            }
            if complete != 0 {
                return true;
            }
            if give_up() {
                return false;
            }
            self.serve_counters();
            if pace == Pace::Patient && started.elapsed() > BUSY_POLLING {
                thread::sleep(NAP);
            } else {
                thread::yield_now();
            }
        }
    }

    /// Answers the additions that have arrived, and says whether there were any.
    pub fn serve_counters(&self) -> bool {
        if self.layout.node != KEEPER {
            return false;
        }
        let world = self.universe.world();
        let next = || world.any_process().immediate_matched_probe_with_tag(COUNTER_QUESTION);
        let serve = |arrived: (_, mpi::point_to_point::Status)| {
            let (question, status) = arrived.matched_receive_vec::<u8>();
            // It does not block: the asker began to receive before it sent.
            let answer = self.counters.answer(&question).to_le_bytes();
            world.process_at_rank(status.source_rank()).send_with_tag(&answer[..], COUNTER_ANSWER);
        };
        std::iter::from_fn(next).take(self.layout.nodes() as usize).map(serve).count() > 0
    }

    /// Lets MPI finish what it has queued, which other nodes may be waiting for.
    pub fn make_progress(&self) {
        self.universe.world().any_process().immediate_probe_with_tag(COUNTER_QUESTION);
    }

    /// Has the keeper add to a counter. None if the wait was given up.
    pub fn add(&self, name: &str, delta: i64, give_up: impl FnMut() -> bool) -> Option<i64> {
        let (question, mut answer) = (counters::question(name, delta), Box::new([0; 8]));
        let mut pending = Pending::default();
        // SAFETY: both buffers are on the heap, and are leaked if MPI still has them.
        unsafe {
            pending.receive_tagged(KEEPER, COUNTER_ANSWER, Region::of_mut(&mut *answer));
            pending.send_tagged(KEEPER, COUNTER_QUESTION, Region::of(&question));
        }
        if !self.wait(pending, Pace::Patient, give_up) {
            std::mem::forget((question, answer));
            return None;
        }
        Some(i64::from_le_bytes(*answer))
    }

    /// Every node's `own` bytes, which must be equally many. None if the wait was given up.
    pub fn gather(&self, own: Vec<u8>, give_up: impl FnMut() -> bool) -> Option<Vec<u8>> {
        let mut all = vec![0u8; own.len() * self.layout.nodes() as usize];
        let mut pending = Pending::default();
        // SAFETY: the buffers have these sizes, and are leaked if MPI still has them.
        unsafe {
            let (size, byte) = (own.len() as c_int, ffi::RSMPI_UINT8_T);
            let (from, to) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
            ffi::MPI_Iallgather(from, size, byte, to, size, byte, world(), pending.slot());
        }
        if !self.wait(pending, Pace::Patient, give_up) {
            std::mem::forget((own, all));
            return None;
        }
        Some(all)
    }

    /// Ends every process of the job.
    pub fn abort(&self, status: u8) -> ! {
        self.universe.world().abort(status.into())
    }
}

/// Messages between two nodes arrive in order, so both need only list them in the same order. Each
/// method needs its region to stay valid, and otherwise unused, until the transfer is complete. A
/// region is under 2 GiB, because a result is.
impl Pending {
    pub unsafe fn send(&mut self, node: u32, bytes: Region) {
        // SAFETY: the caller's promise.
        unsafe { self.send_tagged(node, DATA, bytes) }
    }

    pub unsafe fn receive(&mut self, node: u32, bytes: Region) {
        // SAFETY: the caller's promise.
        unsafe { self.receive_tagged(node, DATA, bytes) }
    }

    pub unsafe fn broadcast(&mut self, root: u32, bytes: Region) {
        let (start, size) = (bytes.start.cast(), bytes.length as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            ffi::MPI_Ibcast(start, size, ffi::RSMPI_UINT8_T, root as _, world(), self.slot())
        };
    }

    unsafe fn send_tagged(&mut self, node: u32, tag: c_int, bytes: Region) {
        let (start, size) = (bytes.start.cast(), bytes.length as c_int);
        if size > 0 {
            // SAFETY: the caller's promise.
            unsafe {
                ffi::MPI_Isend(
                    start,
                    size,
                    ffi::RSMPI_UINT8_T,
                    node as _,
                    tag,
                    world(),
                    self.slot(),
                )
            };
        }
    }

    unsafe fn receive_tagged(&mut self, node: u32, tag: c_int, bytes: Region) {
        let (start, size) = (bytes.start.cast(), bytes.length as c_int);
        if size > 0 {
            // SAFETY: the caller's promise.
            unsafe {
                ffi::MPI_Irecv(
                    start,
                    size,
                    ffi::RSMPI_UINT8_T,
                    node as _,
                    tag,
                    world(),
                    self.slot(),
                )
            };
        }
    }

    /// Where MPI is to put the next request.
    fn slot(&mut self) -> &mut ffi::MPI_Request {
        // SAFETY: it is a constant.
        self.0.push_mut(unsafe { ffi::RSMPI_REQUEST_NULL })
    }
}

fn world() -> ffi::MPI_Comm {
    // SAFETY: it is a constant.
    unsafe { ffi::RSMPI_COMM_WORLD }
}
