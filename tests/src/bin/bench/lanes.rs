//! What the `generate` example's kernels need of a CPU, for their native build: AVX2 and FMA on x86-64.
#![allow(unsafe_code)]

pub const LANES: usize = 8;

#[derive(Clone, Copy)]
pub struct Lanes(Register);

cfg_select! {
    target_arch = "x86_64" => { use std::arch::x86_64::{__m256 as Register, _mm256_fmadd_ps}; }
    _ => { type Register = [f32; LANES]; }
}

impl Lanes {
    #[inline(always)]
    pub fn new(numbers: [f32; LANES]) -> Self {
        // SAFETY: both types are eight `f32`.
        Self(unsafe { std::mem::transmute::<[f32; LANES], Register>(numbers) })
    }

    #[inline(always)]
    pub fn get(self) -> [f32; LANES] {
        // SAFETY: likewise.
        unsafe { std::mem::transmute::<Register, [f32; LANES]>(self.0) }
    }

    #[inline(always)]
    pub fn add_product(self, a: Self, b: Self) -> Self {
        cfg_select! {
            // SAFETY: the kernels are called only once the CPU is known to have FMA.
            target_arch = "x86_64" => { Self(unsafe { _mm256_fmadd_ps(a.0, b.0, self.0) }) }
            _ => { Self(std::array::from_fn(|lane| a.0[lane].mul_add(b.0[lane], self.0[lane]))) }
        }
    }
}
