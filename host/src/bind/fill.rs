//! Fills a `result<list<u8>, error>` in place, for functions whose error is Lockgate's own.

use std::ops::Range;

use wasmtime::component::Resource;

use super::{FillList, FilledList, View, WitResult};
use crate::base::error::{Error, Result};

/// Produces a list's bytes in place.
pub(crate) trait Fill: Send + Sync {
    fn size(&self) -> u32;
    fn fill(&self, host: View<'_, ()>, buffer: &mut [u8]) -> Result<()>;
}

/// [`Fill`], for one that also reads the guest's arguments where they lie.
pub(crate) trait FillWithin: Send + Sync {
    fn size(&self) -> u32;
    /// Fills `memory[place]`. `memory` is all of the guest's.
    fn fill_within(&self, host: View<'_, ()>, memory: &mut [u8], place: Range<usize>)
    -> Result<()>;
}

impl<F: Fill> FillWithin for F {
    fn size(&self) -> u32 {
        Fill::size(self)
    }

    #[inline]
    fn fill_within(
        &self,
        host: View<'_, ()>,
        memory: &mut [u8],
        place: Range<usize>,
    ) -> Result<()> {
        self.fill(host, &mut memory[place])
    }
}

/// A list that is filled whole, or not at all.
pub(crate) struct Whole<F>(F);

impl<F: FillWithin> FilledList<Whole<F>> {
    /// For a store whose data is a `T`.
    pub fn whole<T: super::Has<S>, S: 'static>(plan: WitResult<F>) -> Self {
        Self::new::<T, S>(plan.map(Whole))
    }
}

impl<F: FillWithin> FillList for Whole<F> {
    type Error = Resource<Error>;

    fn size(&self) -> u32 {
        self.0.size()
    }

    #[inline]
    fn fill(
        &self,
        mut host: View<'_, ()>,
        memory: &mut [u8],
        place: Range<usize>,
    ) -> wasmtime::Result<WitResult<usize>> {
        let size = place.len();
        match self.0.fill_within(host.reborrow(), memory, place) {
            Err(_) if host.cancel.is_cancelled() => Err(super::cancelled()),
            filled => host.handles.deliver(filled.map(|()| size).map_err(Into::into)),
        }
    }
}

/// Return this from a host function in place of a `result<list<u8>, error>`.
pub(crate) type Filled<F> = FilledList<Whole<F>>;
