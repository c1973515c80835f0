//! A channel's queue, and whom it serves next.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;

use super::parcel::Parcel;
use super::select::Bell;
use crate::base::error::{Error, Result};
use crate::sync::MAX_MESSAGE;
use crate::sync::core::object::{Logic, Object, Queue, Step};
use crate::sync::core::roster::MemberId;

/// An emptied queue keeps this many slots: the quota no longer pays for the rest.
const SLOTS_KEPT: usize = 64;

pub(super) enum Ask {
    /// None once it has been served.
    Send(Option<Parcel>),
    Receive {
        most: usize,
    },
}

/// Empty for a sender, and at the channel's end.
pub(super) type Received = SmallVec<[Parcel; 1]>;

/// Any one send fits an empty channel, and receivers wait only at an empty one. So the members that
/// wait are all senders or all receivers.
pub(super) struct State {
    parcels: VecDeque<Parcel>,
    /// How many messages the queued parcels hold.
    queued: usize,
    pub capacity: usize,
    senders: usize,
    pub finished: BTreeSet<MemberId>,
    closed: Option<Error>,
    pub halted: Option<Error>,
    /// One bell for each member that waits in a `select` over this channel and others.
    pub bells: Vec<Arc<Object<Bell>>>,
}

impl State {
    pub fn new(capacity: u32, senders: u32) -> Self {
        Self {
            parcels: VecDeque::new(),
            queued: 0,
            capacity: capacity as usize,
            senders: senders as usize,
            finished: BTreeSet::new(),
            closed: None,
            halted: None,
            bells: Vec::new(),
        }
    }

    pub fn check_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    pub fn has_ended(&self) -> bool {
        self.finished.len() >= self.senders
    }

    /// Returns the error of the first close.
    pub fn close(&mut self, error: Error) -> &Error {
        self.parcels = VecDeque::new();
        self.queued = 0;
        self.ring();
        self.closed.get_or_insert(error)
    }

    /// Has the members that wait on several channels look at this one again.
    pub fn ring(&mut self) {
        self.bells.drain(..).for_each(|bell| Bell::ring(&bell));
    }

    fn can_serve(&self, ask: &Ask) -> bool {
        match ask {
            Ask::Send(parcel) => {
                self.queued + parcel.as_ref().map_or(0, Parcel::count) <= self.capacity
            }
            Ask::Receive { .. } => self.queued > 0 || self.has_ended(),
        }
    }

    fn serve(&mut self, ask: &mut Ask) -> Received {
        match ask {
            Ask::Send(parcel) => {
                if let Some(parcel) = parcel.take() {
                    self.queued += parcel.count();
                    self.parcels.push_back(parcel);
                    self.ring();
                }
                Received::new()
            }
            Ask::Receive { most } => self.take(*most),
        }
    }

    /// The oldest messages: at most `most`, and no more bytes than one call may move.
    fn take(&mut self, mut most: usize) -> Received {
        let (mut taken, mut room) = (Received::new(), MAX_MESSAGE);
        while most > 0
            && let Some(oldest) = self.parcels.front_mut().filter(|oldest| oldest.size() <= room)
        {
            let part = (oldest.count() > most).then(|| oldest.split_off_front(most));
            let Some(part) = part.or_else(|| self.parcels.pop_front()) else { break };
            most -= part.count();
            room -= part.size();
            self.queued -= part.count();
            taken.push(part);
        }
        if self.parcels.capacity() > SLOTS_KEPT.max(4 * self.parcels.len()) {
            self.parcels.shrink_to(2 * self.parcels.len());
        }
        taken
    }

    pub fn attempt(&mut self, mut ask: Ask, queue: &Queue<Self>) -> Result<Step<Self>> {
        self.check_open()?;
        // A small send that overtook a waiting batch could keep it waiting for ever.
        let overtakes = matches!(
            (&ask, queue.front().map(|first| &first.ask)),
            (Ask::Send(_), Some(Ask::Send(_)))
        );
        let is_served = !overtakes && self.can_serve(&ask);
        Ok(if is_served { Step::Done(self.serve(&mut ask)) } else { Step::Wait(ask) })
    }
}

impl Logic for State {
    const KIND: &str = "channel";
    type Ask = Ask;
    type Answer = Received;

    fn settle(&mut self, queue: &mut Queue<Self>) {
        while let Some(mut waiter) = queue.pop_front_if(|first| self.can_serve(&first.ask)) {
            let received = self.serve(&mut waiter.ask);
            waiter.answer(Ok(received));
        }
    }

    fn undo(&mut self, received: Received) {
        for parcel in received.into_iter().rev().filter(|_| self.closed.is_none()) {
            self.queued += parcel.count();
            self.parcels.push_front(parcel);
        }
        self.ring();
    }

    fn halt(&mut self, error: &Error) {
        self.halted = Some(error.clone());
        self.ring();
    }
}
