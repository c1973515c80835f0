//! One vector register of `f32`. Left to itself, the compiler vectorises the kernels' loops badly.

pub const LANES: usize = 4;

cfg_select! {
    target_feature = "simd128" => {
        use std::arch::wasm32::{f32x4_add as add, f32x4_mul as mul, v128 as Register};
    }
    _ => {
        type Register = [f32; LANES];

        fn add(a: Register, b: Register) -> Register {
            std::array::from_fn(|lane| a[lane] + b[lane])
        }

        fn mul(a: Register, b: Register) -> Register {
            std::array::from_fn(|lane| a[lane] * b[lane])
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

    /// `self + a * b`
    #[inline(always)]
    pub fn add_product(self, a: Self, b: Self) -> Self {
        Self(add(self.0, mul(a.0, b.0)))
    }
}
