//! Moves the bytes of a collective that all nodes have agreed on, straight between guests' memories.
//!
//! The node's workers all wait meanwhile, so this thread alone uses their buffers. No function here
//! returns while MPI still has one.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::agreement::{Intent, agree};
use super::wire::{Layout, Pace, Pending, Wire};
use crate::base::error::Result;
use crate::base::text;
use crate::collective::{Collective, Element, Operation, Part, Region, Round};

/// How long a transfer may go on after its time is up or its run was stopped.
const GRACE: Duration = Duration::from_secs(2);
const STUCK: u8 = 124;
/// An all-reduce works on this much for each node at a time, so that it stays in the CPU's cache.
const REDUCE_SHARE: usize = 256 << 10;
/// And on at most this much in all, which bounds the host's scratch space.
const REDUCE_BLOCK: usize = 16 << 20;

pub(super) struct Transfer<'a> {
    wire: &'a Wire,
    layout: &'a Layout,
    group: &'a str,
    round: &'a Round,
    parts: &'a [Part],
    is_over: &'a dyn Fn() -> bool,
    over_since: Option<Instant>,
}

impl<'a> Transfer<'a> {
    /// `parts` must come from [`Round::with_buffers`].
    pub fn new(
        wire: &'a Wire,
        group: &'a str,
        round: &'a Round,
        parts: &'a [Part],
        is_over: &'a dyn Fn() -> bool,
    ) -> Self {
        Self { wire, layout: &wire.layout, group, round, parts, is_over, over_since: None }
    }

    pub fn run(mut self) -> Result<()> {
        let hub = self.round.hub(self.parts);
        match hub.plan.call {
            Collective::Barrier => {}
            Collective::Broadcast { root, .. } => {
                let mut pending = Pending::default();
                // SAFETY: see the module's comment.
                unsafe { pending.broadcast(self.layout.node_of(root), hub.result) };
                self.complete(pending);
            }
            Collective::Reduce { operation, element, size } => {
                let block = REDUCE_BLOCK.min(REDUCE_SHARE * self.layout.nodes() as usize);
                let mut scratch = Vec::new();
                for start in (0..size).step_by(block) {
                    let block = hub.result.part(start..size.min(start + block));
                    self.reduce(operation, element, block, &mut scratch);
                }
            }
            Collective::Gather { root: None, .. } => {
                let layout = self.layout;
                self.share(|node| hub.result.part(hub.plan.place_of(layout.ranks_of(node))));
            }
            Collective::Gather { root: Some(root), .. } => self.gather(root),
            Collective::AllToAll => {
                self.check_lengths()?;
                self.all_to_all();
            }
        }
        Ok(())
    }

    /// Each node combines one share of the block, always in the same order, and sends it to the
    /// others. So all get the same bits, whatever the MPI and its tuning.
    fn reduce(&mut self, how: Operation, element: Element, block: Region, scratch: &mut Vec<u8>) {
        let (layout, nodes) = (self.layout, self.layout.nodes() as usize);
        let share = |node: u32| block.part(element.share(block.length, node as usize, nodes));
        let own = share(layout.node);
        scratch.resize(own.length * (nodes - 1), 0);
        let arriving = Region::of_mut(scratch);
        let slot = |index: usize| arriving.part(index * own.length..(index + 1) * own.length);
        self.exchange(
            layout.others().map(|node| (node, share(node))),
            layout.others().enumerate().map(|(index, node)| (node, slot(index))),
        );
        for index in 0..nodes - 1 {
            // SAFETY: the exchange is complete, and the scratch space is not the guest's.
            unsafe { how.apply(element, own.bytes_mut(), slot(index).bytes()) };
        }
        self.share(share);
    }

    /// Sends this node's region to every other node, and receives theirs.
    fn share(&mut self, region_of: impl Fn(u32) -> Region) {
        let layout = self.layout;
        self.exchange(
            layout.others().map(|node| (node, region_of(layout.node))),
            layout.others().map(|node| (node, region_of(node))),
        );
    }

    fn gather(&mut self, root: u32) {
        let (layout, parts) = (self.layout, self.parts);
        let Some(to) = self.round.part_of(parts, root) else {
            let pieces = parts.iter().map(|part| (layout.node_of(root), part.pieces[0]));
            return self.exchange(pieces, []);
        };
        let places_of = |node| layout.ranks_of(node).map(move |rank| (node, place_in(to, rank)));
        self.exchange([], layout.others().flat_map(places_of));
    }

    /// One pair of nodes at a time, so that the number of open requests does not grow with the job.
    fn all_to_all(&mut self) {
        let (layout, parts) = (self.layout, self.parts);
        for (to, from) in layout.others().zip(layout.others().rev()) {
            let places = layout
                .ranks_of(from)
                .flat_map(|rank| parts.iter().map(move |part| (from, place_in(part, rank))));
            self.exchange(pieces_for(layout, parts, to).map(|piece| (to, piece)), places);
        }
    }

    /// Makes sure, on all nodes, that each piece is as long as its receiver expects.
    fn check_lengths(&mut self) -> Result<()> {
        let (layout, parts) = (self.layout, self.parts);
        let mut verdict = Ok(());
        for (to, from) in layout.others().zip(layout.others().rev()) {
            // Each piece lies in a guest's memory, so its length fits.
            let lengths = pieces_for(layout, parts, to).map(|piece| piece.length as u32);
            let ours: Vec<u8> = lengths.flat_map(u32::to_le_bytes).collect();
            let mut theirs = vec![0; layout.ranks_of(from).len() * parts.len() * size_of::<u32>()];
            self.exchange([(to, Region::of(&ours))], [(from, Region::of_mut(&mut theirs))]);

            let mut lengths = theirs.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
            for sender in layout.ranks_of(from) {
                let receivers = layout.ranks_of(layout.node).zip(parts);
                for ((receiver, part), length) in receivers.zip(&mut lengths) {
                    verdict =
                        verdict.and_then(|()| part.plan.check_piece(sender, receiver, length as _));
                }
            }
        }
        let intent = match &verdict {
            Ok(()) => Intent::Collective { group: self.group, call: &Collective::AllToAll },
            Err(error) => Intent::Refuse(error),
        };
        agree(self.wire, &intent, || self.is_stuck()).unwrap_or_else(|| self.abort())
    }

    fn exchange(
        &mut self,
        sends: impl IntoIterator<Item = (u32, Region)>,
        receives: impl IntoIterator<Item = (u32, Region)>,
    ) {
        let mut pending = Pending::default();
        // SAFETY: see the module's comment. What is received overlaps nothing else in one exchange.
        unsafe {
            receives.into_iter().for_each(|(node, place)| pending.receive(node, place));
            sends.into_iter().for_each(|(node, bytes)| pending.send(node, bytes));
        }
        self.complete(pending);
    }

    fn complete(&mut self, pending: Pending) {
        if !self.wire.wait(pending, Pace::Urgent, || self.is_stuck()) {
            self.abort();
        }
    }

    fn is_stuck(&mut self) -> bool {
        (self.is_over)() && self.over_since.get_or_insert_with(Instant::now).elapsed() > GRACE
    }

    /// The workers cannot leave while this thread has their buffers, so their memory stays valid.
    fn abort(&self) -> ! {
        let (node, group) = (self.layout.node, text::word(self.group));
        tracing::error!(
            "ending the job: node {node} was stopped during a transfer in group {group}"
        );
        self.wire.abort(STUCK)
    }
}

/// Where the piece from `rank` goes.
fn place_in(part: &Part, rank: u32) -> Region {
    part.result.part(part.plan.place_of(rank..rank + 1))
}

/// What this node's workers bring for those of `node`, by sender and then by receiver.
fn pieces_for(layout: &Layout, parts: &[Part], node: u32) -> impl Iterator<Item = Region> {
    let ranks = layout.ranks_of(node);
    parts.iter().flat_map(move |part| ranks.clone().map(|rank| part.pieces[rank as usize]))
}
