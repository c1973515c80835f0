//! All-reduce, against two native MPI ranks on shared memory.

use std::process::Command;

use lockgate::Policy;
use lockgate_tests::{Running, guest_path};

use crate::command::built;
use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, timed};

fn on_two_ranks(inputs: &Inputs, program: &Command) -> Sample {
    let mut mpirun = inputs.dir.program("mpirun");
    mpirun.args(["--allow-run-as-root", "--host", "localhost:2", "-n", "2"]);
    mpirun.args(["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]);
    let mpirun = mpirun.arg(program.get_program()).args(program.get_args());
    Sample::parse(&Running::start(mpirun).finish().ok())
}

fn against_native(inputs: &Inputs, bytes: u32, rounds: u32, ours: impl Fn() -> Sample) -> Finding {
    let mut native = Command::new(built("native_reduce"));
    native.args([bytes / 4, rounds].map(|number| number.to_string()));
    compare(21, ours, || on_two_ranks(inputs, &native))
        .finding("µs", |seconds| seconds * 1e6 / f64::from(rounds))
}

pub fn reduce_local_vs_mpi(inputs: &Inputs) -> Finding {
    const BYTES: u32 = 3 << 10;
    const ROUNDS: u32 = 50_000;
    let args = ["reduce", &(BYTES / 4).to_string(), &ROUNDS.to_string()];
    against_native(inputs, BYTES, ROUNDS, timed(Policy::builder(), 2, &args))
}

pub fn reduce_vs_mpi(inputs: &Inputs) -> Finding {
    const BYTES: u32 = 1 << 20;
    const ROUNDS: u32 = 1000;
    let mut node = Command::new(built("lockgate-mpi"));
    node.args(["run", "--node=mpi", "--timeout=3m"]).arg(guest_path("timed")).arg("reduce");
    node.args([BYTES / 4, ROUNDS].map(|number| number.to_string()));
    against_native(inputs, BYTES, ROUNDS, || on_two_ranks(inputs, &node))
}
