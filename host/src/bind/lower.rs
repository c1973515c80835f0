//! Writes a `result<list<u8>, E>` straight into guest memory, by implementing Wasmtime's `Lower` trait:
//! the guest's allocator names the place, and the kernel or a teammate's bytes fill it.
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

use super::{Has, View};

/// The type that this passes for.
type Shape<F> = Result<Vec<u8>, <F as FillList>::Error>;

/// Where the canonical ABI puts the parts of that type, after its one-byte tag.
const POINTER_AT: usize = 4;
const LENGTH_AT: usize = 8;

/// Produces a list's bytes in place.
pub(crate) trait FillList: Send + Sync {
    type Error: Lower;

    /// How much the guest is asked to allocate.
    fn size(&self) -> u32;

    /// Fills `memory[place]`, and returns how much of it. Where that is less than all, the guest's allocator is
    /// asked to shrink it.
    fn fill(
        &self,
        host: View<'_, ()>,
        memory: &mut [u8],
        place: Range<usize>,
    ) -> wasmtime::Result<Result<usize, Self::Error>>;
}

/// Return this from a host function in place of a `result<list<u8>, E>`.
pub(crate) struct FilledList<F: FillList> {
    plan: Result<F, F::Error>,
    /// `Lower` is not told the type of the store's data, so this finds the view in it.
    view_of: fn(&mut dyn Any) -> Option<View<'_, ()>>,
}

impl<F: FillList> FilledList<F> {
    /// For a store whose data is a `T`.
    pub fn new<T: Has<S>, S: 'static>(plan: Result<F, F::Error>) -> Self {
        const { assert!(Shape::<F>::SIZE32 == 12 && Shape::<F>::ALIGN32 == 4) };
        Self { plan, view_of: |data| Some(data.downcast_mut::<T>()?.view().without_state()) }
    }
}

// SAFETY: every item is `Shape`'s, and so is the layout that is written below.
unsafe impl<F: FillList> ComponentType for FilledList<F> {
    type Lower = <Shape<F> as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = Shape::<F>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> wasmtime::Result<()> {
        Shape::<F>::typecheck(ty, types)
    }
}

// SAFETY: on success all of the value has been written, either here or by `Shape`.
unsafe impl<F: FillList> Lower for FilledList<F> {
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
        let Some(host) = (self.view_of)(cx.store.data_mut()) else {
            wasmtime::bail!("the store's data has the wrong type")
        };
        // SAFETY: guest memory is no part of the store's data, and no guest code runs while this
        // borrow lasts, so the memory is neither moved nor otherwise used.
        let count = match plan.fill(host, unsafe { &mut *memory }, pointer..pointer + size)? {
            Ok(count) => count,
            Err(error) => return Shape::<F>::Err(error).linear_lower_to_memory(cx, ty, offset),
        };
        let pointer = if count < size { cx.realloc(pointer, size, 1, count)? } else { pointer };
        *cx.get(offset) = [0];
        *cx.get(offset + POINTER_AT) = u32::try_from(pointer)?.to_le_bytes();
        *cx.get(offset + LENGTH_AT) = u32::try_from(count)?.to_le_bytes();
        Ok(())
    }
}
