//! One collective, from the moment that every worker of the node has arrived.
//!
//! The workers lend their own buffers, so bytes go from one guest to another in a single copy. No guest
//! runs meanwhile, and so none can see or change another's memory.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use smallvec::SmallVec;

use super::plan::{Collective, Plan, disagreement};
use super::region::Region;
use crate::base::error::{Error, Result, fail};
use crate::sync::core::prims::{AtomicBool, RwLock};

/// What one worker brings to a round.
pub(super) struct Arrival {
    pub rank: u32,
    /// The buffers, or what is wrong with the request. A worker with a wrong request still arrives,
    /// so that the others are told too.
    pub part: Result<Part>,
    pub deadline: Option<Instant>,
}

pub(crate) struct Part {
    pub plan: Plan,
    /// The bytes that the worker brings. It is empty if the result replaces them in place.
    pub pieces: SmallVec<[Region; 1]>,
    pub result: Region,
}

/// A worker's task in a step writes bytes that no other's task in that step touches.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Combines what the workers of this node brought.
    Collect,
    /// Copies a result that is the same for all from the hub to the others.
    Spread,
}

pub(crate) struct Round {
    /// The workers' parts in the order of their ranks, or why this node cannot go ahead.
    pub parts: Result<Vec<Part>>,
    pub first_rank: u32,
    /// The earliest of the workers' deadlines.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only other nodes can be late"))]
    pub deadline: Option<Instant>,
    is_left: AtomicBool,
    buffers_in_use: RwLock<()>,
}

/// One worker's loan of its buffers to a round. Dropping it waits until nobody uses the lent buffers, and keeps
/// anybody from using them again.
pub(super) struct BufferLoan(pub Arc<Round>);

impl Drop for BufferLoan {
    fn drop(&mut self) {
        self.0.is_left.store(true, SeqCst);
        drop(self.0.buffers_in_use.write());
    }
}

impl Round {
    pub(super) fn new(mut arrivals: Vec<Arrival>) -> Self {
        arrivals.sort_unstable_by_key(|arrival| arrival.rank);
        let first_rank = arrivals[0].rank;
        let deadline = arrivals.iter().filter_map(|arrival| arrival.deadline).min();
        let named = |Arrival { rank, part, .. }| {
            part.map_err(|error| Error::new(error.kind(), format!("rank {rank}: {error}")))
        };
        let parts = arrivals.into_iter().map(named).collect::<Result<Vec<_>>>();
        let parts = parts.and_then(|parts| check_agreement(&parts, first_rank).map(|()| parts));
        Self { parts, first_rank, deadline, is_left: false.into(), buffers_in_use: RwLock::new(()) }
    }

    /// Whether a worker has left, as one does when its run is stopped.
    pub fn is_left(&self) -> bool {
        self.is_left.load(SeqCst)
    }

    /// Runs `work` while every part's regions are valid.
    pub fn with_buffers<T>(&self, work: impl FnOnce(&[Part]) -> T) -> Result<T> {
        let parts = self.parts.as_ref().map_err(Error::clone)?;
        let _in_use = self.buffers_in_use.read().unwrap_or_else(PoisonError::into_inner);
        if self.is_left() {
            fail!(Broken, "a worker was stopped in the middle of a collective");
        }
        Ok(work(parts))
    }

    /// The part with this rank, if it is on this node.
    pub fn part_of<'a>(&self, parts: &'a [Part], rank: u32) -> Option<&'a Part> {
        parts.get(rank.checked_sub(self.first_rank)? as usize)
    }

    /// The part in whose buffer a result for all is put together.
    pub fn hub<'a>(&self, parts: &'a [Part]) -> &'a Part {
        match parts[0].plan.call {
            Collective::Broadcast { root, .. } => self.part_of(parts, root).unwrap_or(&parts[0]),
            _ => &parts[0],
        }
    }

    /// Does the task of the node's worker `index`.
    ///
    /// # Safety
    /// Collective it within [`with_buffers`](Self::with_buffers), once for each task, and only when all
    /// tasks of the step before have finished.
    pub(super) unsafe fn work(&self, parts: &[Part], step: Step, index: usize) {
        let (own, hub) = (&parts[index], self.hub(parts));
        let rank = self.first_rank + index as u32;
        // SAFETY: pieces are only read. In `Collect`, a task writes only its own share of the hub's
        // result, or its own result. In `Spread` it writes its own, and the hub's is only read.
        unsafe {
            match (step, &own.plan.call) {
                (Step::Collect, &Collective::Reduce { operation, element, size }) => {
                    let share = element.share(size, index, parts.len());
                    let totals = hub.result.part(share.clone()).bytes_mut();
                    for other in &parts[1..] {
                        operation.apply(element, totals, other.result.part(share.clone()).bytes());
                    }
                }
                (Step::Collect, Collective::Gather { root, .. }) => {
                    if let Some(to) = root.map_or(Some(hub), |root| self.part_of(parts, root)) {
                        to.result.part(to.plan.place_of(rank..rank + 1)).copy_from(own.pieces[0]);
                    }
                }
                (Step::Collect, Collective::AllToAll) => {
                    for (sender, from) in (self.first_rank..).zip(parts) {
                        let place = own.result.part(own.plan.place_of(sender..sender + 1));
                        place.copy_from(from.pieces[rank as usize]);
                    }
                }
                (
                    Step::Spread,
                    Collective::Broadcast { .. }
                    | Collective::Reduce { .. }
                    | Collective::Gather { root: None, .. },
                ) if !std::ptr::eq(own, hub) => own.result.copy_from(hub.result),
                _ => {}
            }
        }
    }
}

fn check_agreement(parts: &[Part], first_rank: u32) -> Result<()> {
    let (first, ranked) = (&parts[0].plan.call, || (first_rank..).zip(parts));
    if let Some((rank, other)) = ranked().find(|(_, part)| part.plan.call != *first) {
        return Err(disagreement(
            format_args!("rank {first_rank} asks for {first}"),
            format_args!("rank {rank} asks for {}", other.plan.call),
        ));
    }
    if *first == Collective::AllToAll {
        for (receiver, to) in ranked() {
            for (sender, from) in ranked() {
                to.plan.check_piece(sender, receiver, from.pieces[receiver as usize].length)?;
            }
        }
    }
    Ok(())
}
