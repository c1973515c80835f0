//! `native_reduce COUNT ROUNDS`, under `mpirun`: the benchmarks' baseline for an all-reduce of `f32`.
#![allow(unsafe_code)]

use std::time::Instant;

use mpi::ffi;
use mpi::traits::{AsRaw, Communicator};

fn main() {
    let [count, rounds] = [1, 2].map(|at| std::env::args().nth(at).unwrap().parse().unwrap());
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    // In place, as Lockgate's is. The crate has no name for `MPI_IN_PLACE`.
    let is_open_mpi = mpi::environment::library_version().unwrap().contains("Open MPI");
    let in_place = std::ptr::without_provenance(if is_open_mpi { 1 } else { usize::MAX });
    let mut numbers = vec![0f32; count as usize];
    let mut round = |_| {
        numbers[0] = world.rank() as f32 + 1.0;
        let buffer = numbers.as_mut_ptr().cast();
        // SAFETY: the buffer holds `count` numbers.
        unsafe {
            ffi::MPI_Allreduce(
                in_place,
                buffer,
                count,
                ffi::RSMPI_FLOAT,
                ffi::RSMPI_SUM,
                world.as_raw(),
            )
        };
        numbers[0] as u64
    };
    (0..rounds / 10).for_each(|warming| _ = round(warming));
    let started = Instant::now();
    let checksum: u64 = (0..rounds).map(round).sum();
    if world.rank() == 0 {
        println!("{} {checksum}", started.elapsed().as_nanos());
    }
}
