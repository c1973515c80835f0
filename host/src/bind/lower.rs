//! Writes a `result<list<u8>, error>` straight into guest memory, by implementing Wasmtime's `Lower`
//! trait: the guest's allocator names the place, and the kernel or a teammate's bytes fill it.
//!
//! This and `lent` are the only uses of Wasmtime's `__internal`, which may change in any major version.
#![allow(unsafe_code)]

use std::any::Any;
use std::mem::MaybeUninit;
use std::ops::Range;

use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext,
};
use wasmtime::component::{ComponentType, Lower};

use super::{Has, View, WitResult};
use crate::base::error::Result;

/// The type that this passes for.
type Shape = WitResult<Vec<u8>>;

/// Where the canonical ABI puts the parts of that type, after its one-byte tag.
const POINTER_AT: usize = 4;
const LENGTH_AT: usize = 8;
const _: () = assert!(Shape::SIZE32 == 12 && Shape::ALIGN32 == 4);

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

/// Return this from a host function in place of a `result<list<u8>, error>`.
pub(crate) struct Filled<F> {
    plan: WitResult<F>,
    /// `Lower` is not told the type of the store's data, so this finds the view in it.
    view_of: fn(&mut dyn Any) -> Option<View<'_, ()>>,
}

impl<F> Filled<F> {
    /// For a store whose data is a `T`.
    pub fn new<T: Has<S>, S: 'static>(plan: WitResult<F>) -> Self {
        Self { plan, view_of: |data| Some(data.downcast_mut::<T>()?.view().without_state()) }
    }
}

// SAFETY: every item is `Shape`'s, and so is the layout that is written below.
unsafe impl<F: FillWithin> ComponentType for Filled<F> {
    type Lower = <Shape as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = Shape::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> wasmtime::Result<()> {
        Shape::typecheck(ty, types)
    }
}

// SAFETY: on success all of the value has been written, either here or by `Shape`.
unsafe impl<F: FillWithin> Lower for Filled<F> {
    fn linear_lower_to_flat<T>(
        &self,
        _: &mut LowerContext<'_, T>,
        _: InterfaceType,
        _: &mut MaybeUninit<Self::Lower>,
    ) -> wasmtime::Result<()> {
        wasmtime::bail!("a result of three words is always returned through memory")
    }

    fn linear_lower_to_memory<T>(
        &self,
        cx: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        offset: usize,
    ) -> wasmtime::Result<()> {
        let plan = match &self.plan {
            Ok(plan) => plan,
            Err(error) => {
                return Result::<Vec<u8>, _>::Err(error).linear_lower_to_memory(cx, ty, offset);
            }
        };
        let size = plan.size() as usize;
        // This runs the guest's allocator, and checks that its answer lies within the memory.
        let pointer = cx.realloc(0, 0, 1, size)?;
        let memory: *mut [u8] = cx.as_slice_mut();
        let Some(mut host) = (self.view_of)(cx.store.data_mut()) else {
            wasmtime::bail!("the store's data has the wrong type")
        };
        // SAFETY: guest memory is no part of the store's data, and no guest code runs while this
        // borrow lasts, so the memory is neither moved nor otherwise used.
        match plan.fill_within(host.reborrow(), unsafe { &mut *memory }, pointer..pointer + size) {
            Ok(()) => {
                *cx.get(offset) = [0];
                *cx.get(offset + POINTER_AT) = u32::try_from(pointer)?.to_le_bytes();
                *cx.get(offset + LENGTH_AT) = plan.size().to_le_bytes();
                Ok(())
            }
            Err(_) if host.cancel.is_cancelled() => Err(super::cancelled()),
            Err(error) => host
                .handles
                .deliver::<Vec<u8>>(Err(error.into()))?
                .linear_lower_to_memory(cx, ty, offset),
        }
    }
}
