//! One vector register of `f32`. Left to itself, the compiler vectorises the kernels' loops badly.

pub const LANES: usize = 4;

cfg_select! {
    target_feature = "simd128" => {
        use std::arch::wasm32::{f32x4_relaxed_madd as multiply_add, v128 as Register};
    }
    _ => {
        type Register = [f32; LANES];

        fn multiply_add(a: Register, b: Register, c: Register) -> Register {
            std::array::from_fn(|lane| a[lane] * b[lane] + c[lane])
        }
    }
}

#[derive(Clone, Copy)]
pub struct Lanes(Register);

impl Lanes {
    #[inline(always)]
    pub fn new(numbers: [f32; LANES]) -> Self {
        Self(bytemuck::cast(numbers))
    }

    #[inline(always)]
    pub fn get(self) -> [f32; LANES] {
        bytemuck::cast(self.0)
    }

    /// `self + a * b`, in one instruction where the CPU has one. That rounds once and not twice, so the
    /// last bits depend on the CPU. The instruction overwrites `a`, so pass first the factor that is not
    /// needed again.
    #[inline(always)]
    pub fn add_product(self, a: Self, b: Self) -> Self {
        Self(multiply_add(a.0, b.0, self.0))
    }
}
