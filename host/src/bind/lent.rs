//! Takes a `list<u8>` where it lies in guest memory, by implementing Wasmtime's `Lift` trait. Nothing is
//! copied, so the list may be of any size.
#![allow(unsafe_code)]

use std::ops::Range;

use wasmtime::component::__internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LiftContext};
use wasmtime::component::{ComponentType, Lift};

/// The type that this passes for.
type Shape = Vec<u8>;

/// A parameter that stands for a `list<u8>`.
pub(crate) struct Lent {
    /// Within the guest's memory, which never shrinks.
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

    /// # Safety
    /// The call that received this must not yet have returned, and no guest code may have run since it
    /// began. Lowering a result runs the guest's allocator, which can move the memory.
    pub unsafe fn bytes(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance(self.memory_start + self.place.start);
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
