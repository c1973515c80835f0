//! One worker's call of a collective that returns bytes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use wasmtime::component::ResourceTableError;

use super::GroupHandle;
use crate::base::error::{Error, ErrorKind, Result};
use crate::bind::{FillWithin, Handles, Lent, Timeout, View, duration};
use crate::collective::{Collective, Group, Plan};
use crate::wait;

type Pieces = SmallVec<[Lent; 1]>;

/// The parameters, whichever function they came to.
pub(super) struct Arguments {
    pub group: GroupHandle,
    pub call: Collective,
    pub pieces: Pieces,
    /// The lengths that an all-to-all is to receive.
    pub expected: Vec<u32>,
    pub timeout: Timeout,
}

impl Arguments {
    pub fn new(group: GroupHandle, call: Collective, pieces: Pieces, timeout: Timeout) -> Self {
        Self { group, call, pieces, expected: Vec::new(), timeout }
    }
}

pub(super) struct Task {
    group: Arc<Group>,
    /// The checked request. If that is an error, the worker still goes to the group, so that the
    /// others fail too.
    plan: Result<Plan>,
    pieces: Pieces,
    timeout: Option<Duration>,
}

impl Task {
    pub fn new(handles: &Handles, arguments: Arguments) -> Result<Self, ResourceTableError> {
        let Arguments { group, call, pieces, expected, timeout } = arguments;
        let group = handles.get(&group)?.clone();
        let brought: SmallVec<[usize; 1]> = pieces.iter().map(Lent::size).collect();
        let plan = group.plan(call, &brought, &expected);
        let pieces = if plan.is_ok() { pieces } else { Pieces::new() };
        Ok(Self { group, plan, pieces, timeout: duration(timeout) })
    }

    fn is_in_place(&self) -> bool {
        self.plan.as_ref().is_ok_and(|plan| plan.call.is_in_place())
    }

    /// Collects the result in the host's memory, which counts against the team's quota.
    pub async fn run_buffered(self) -> Result<Vec<u8>> {
        let size = self.size() as usize;
        let _charge = match self.group.member().charge(size) {
            Ok(charge) => charge,
            Err(error) => return self.refuse(error).await.map(|()| Vec::new()),
        };
        #[expect(unsafe_code)]
        // SAFETY: the host function that received these awaits this, before it lowers anything.
        let mut pieces: Vec<&[u8]> = self.pieces.iter().map(|it| unsafe { it.bytes() }).collect();
        let own = if self.is_in_place() { pieces.pop() } else { None };
        let mut result = own.map_or_else(|| vec![0; size], Vec::from);
        self.group.perform(self.plan.clone(), &pieces, &mut result, self.timeout).await?;
        Ok(result)
    }

    async fn run_within(&self, memory: &mut [u8], place: Range<usize>) -> Result<()> {
        if self.is_in_place() {
            let own = self.pieces[0].place.clone();
            if own != place {
                memory.copy_within(own, place.start);
            }
            return self
                .group
                .perform(self.plan.clone(), &[], &mut memory[place], self.timeout)
                .await;
        }
        // An allocator may give any address for no bytes, even one inside a piece.
        let place = if place.is_empty() { 0..0 } else { place };
        let (before, rest) = memory.split_at_mut(place.start);
        let (result, after) = rest.split_at_mut(place.len());
        let outside = |piece: &Lent| match piece.place.start.checked_sub(place.end) {
            _ if piece.place.is_empty() => Some(&[][..]),
            Some(start) => after.get(start..start + piece.size()),
            None => before.get(piece.place.clone()),
        };
        match self.pieces.iter().map(outside).collect::<Option<SmallVec<[_; 1]>>>() {
            Some(pieces) => {
                self.group.perform(self.plan.clone(), &pieces, result, self.timeout).await
            }
            None => {
                let cause = "its allocator put the result over the bytes that it brings";
                self.refuse(Error::new(ErrorKind::InvalidArgument, cause)).await
            }
        }
    }

    async fn refuse(&self, error: Error) -> Result<()> {
        self.group.perform(Err(error), &[], &mut [], self.timeout).await
    }
}

impl FillWithin for Task {
    fn size(&self) -> u32 {
        self.plan.as_ref().map_or(0, |plan| plan.result_size as u32)
    }

    fn fill_within(
        &self,
        host: View<'_, ()>,
        memory: &mut [u8],
        place: Range<usize>,
    ) -> Result<()> {
        let ended = wait::block_on(host.cancel.guard(self.run_within(memory, place)));
        ended.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "the run is being stopped")))
    }
}
