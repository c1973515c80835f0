//! Takes a `list<u8>` where it lies in guest memory, by implementing Wasmtime's `Lift` trait. Nothing is
//! copied, so the list may be of any size. A function that has changed it in place can return it.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext, LowerContext,
};
use wasmtime::component::{ComponentType, Lift, Lower};

/// The type that this passes for.
type Shape = Vec<u8>;

/// A parameter that stands for a `list<u8>`.
pub(crate) struct Lent {
    /// Where the bytes are in the guest's memory. That never shrinks, so the range stays valid.
    pub place: Range<usize>,
    memory_start: usize,
}

impl Lent {
    fn new(cx: &LiftContext<'_>, pointer: u32, length: u32) -> wasmtime::Result<Self> {
        let place = pointer as usize..pointer as usize + length as usize;
        if place.end > cx.memory().len() {
            wasmtime::bail!("list pointer/length out of bounds of memory");
        }
        Ok(Self { place, memory_start: cx.memory().as_ptr().expose_provenance() })
    }

    pub fn size(&self) -> usize {
        self.place.len()
    }

    /// Where it starts in the host's address space, for as long as [`bytes`](Self::bytes) may be called.
    pub fn address(&self) -> usize {
        self.memory_start + self.place.start
    }

    /// # Safety
    /// The call that received this must not yet have returned, and no guest code may have run since it
    /// began. Lowering a result runs the guest's allocator, which can move the memory.
    pub unsafe fn bytes(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance(self.address());
        // SAFETY: `new` checked the bounds, and the caller promises that the memory is as it was.
        unsafe { std::slice::from_raw_parts(start, self.size()) }
    }
}

// SAFETY: every item is `Shape`'s.
unsafe impl ComponentType for Lent {
    type Lower = <Shape as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = Shape::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> wasmtime::Result<()> {
        Shape::typecheck(ty, types)
    }
}

// SAFETY: a list is a pointer and a length of 32 bits each, which is all that these read.
unsafe impl Lift for Lent {
    fn linear_lift_from_flat(
        cx: &mut LiftContext<'_>,
        _: InterfaceType,
        [pointer, length]: &Self::Lower,
    ) -> wasmtime::Result<Self> {
        Self::new(cx, pointer.get_u32(), length.get_u32())
    }

    fn linear_lift_from_memory(
        cx: &mut LiftContext<'_>,
        _: InterfaceType,
        bytes: &[u8],
    ) -> wasmtime::Result<Self> {
        let &[pointer, length] = bytes.as_chunks().0 else {
            wasmtime::bail!("a list is two words")
        };
        Self::new(cx, u32::from_le_bytes(pointer), u32::from_le_bytes(length))
    }
}

// SAFETY: on success both words of the list have been written.
unsafe impl Lower for Lent {
    fn linear_lower_to_flat<T>(
        &self,
        _: &mut LowerContext<'_, T>,
        _: InterfaceType,
        _: &mut MaybeUninit<Self::Lower>,
    ) -> wasmtime::Result<()> {
        wasmtime::bail!("a result of several words is always returned through memory")
    }

    /// It copies only if the guest's allocator names another place than the one where the list lies.
    fn linear_lower_to_memory<T>(
        &self,
        cx: &mut LowerContext<'_, T>,
        _: InterfaceType,
        offset: usize,
    ) -> wasmtime::Result<()> {
        // This checks that the allocator's answer lies within the memory.
        let pointer = cx.realloc(0, 0, 1, self.size())?;
        if pointer != self.place.start {
            cx.as_slice_mut().copy_within(self.place.clone(), pointer);
        }
        *cx.get(offset) = u32::try_from(pointer)?.to_le_bytes();
        *cx.get(offset + size_of::<u32>()) = u32::try_from(self.size())?.to_le_bytes();
        Ok(())
    }
}
