use std::fmt;

use bytemuck::{Pod, Zeroable};

/// A number at any address, from [`Buffer::view_unaligned`](super::Buffer::view_unaligned).
///
/// WebAssembly's loads take any address, so a loop over these compiles as one over aligned numbers
/// does, SIMD included.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Unaligned<T>(T);

impl<T: Pod> Unaligned<T> {
    /// Its value.
    #[inline(always)]
    pub fn get(self) -> T {
        self.0
    }
}

// SAFETY: it is one `Pod` value, with no padding.
unsafe impl<T: Pod> Zeroable for Unaligned<T> {}
// SAFETY: likewise.
unsafe impl<T: Pod> Pod for Unaligned<T> {}

impl<T: Pod + fmt::Debug> fmt::Debug for Unaligned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
