//! Dense F32 matrix products on one thread.

use std::process::Command;

use gemm_common::Parallelism;
use lockgate_tests::repository;

use crate::baselines;
use crate::command::stdout_of;
use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, worst};

/// The output's rows, the length of each sum, and the output's columns.
type Size = [usize; 3];

const TIMES: usize = 10;

fn in_guest(inputs: &Inputs, way: &str, [rows, depth, columns]: Size, times: usize) -> Sample {
    let line = format!("run --timeout 10m @timed_products {way} {rows} {depth} {columns} {times}");
    Sample::parse(&stdout_of(inputs.dir.command(&line)))
}

/// One call of the crate that the host uses, on the guest's numbers.
fn natively([rows, depth, columns]: Size) -> Sample {
    let numbers =
        |count: usize, step: usize| Vec::from_iter((0..count).map(|at| (at * step % 7) as f32));
    let (left, right) = (numbers(rows * depth, 3), numbers(depth * columns, 5));
    let mut output = vec![0f32; rows * columns];
    let multiply = |output: &mut [f32]| {
        let (kernel, k, n) = (gemm_f32::gemm::f32::get_gemm_fn(), depth as isize, columns as isize);
        let (a, b, c) = (left.as_ptr(), right.as_ptr(), output.as_mut_ptr());
        #[expect(unsafe_code)]
        // SAFETY: each vector holds its matrix row by row, which the kernel takes as its transpose.
        unsafe {
            kernel(
                columns,
                rows,
                depth,
                c,
                n,
                1,
                false,
                b,
                n,
                1,
                a,
                k,
                1,
                0.0,
                1.0,
                false,
                false,
                false,
                Parallelism::None,
            );
        }
    };
    multiply(&mut output);
    Sample::of(|| {
        (0..TIMES).for_each(|_| multiply(&mut output));
        output.iter().step_by(101).map(|&sum| sum as u64).sum()
    })
}

fn with_numpy(size: Size) -> Sample {
    let mut python = Command::new(baselines::path("venv/bin/python"));
    python.arg(repository().join("tests/baselines/matmul.py")).env("OPENBLAS_NUM_THREADS", "1");
    python.args(size.into_iter().chain([TIMES]).map(|number| number.to_string()));
    Sample::parse(&stdout_of(python))
}

fn at_both_sizes(inputs: &Inputs, way: &str, baseline: fn(Size) -> Sample) -> Finding {
    let at = |size: Size| {
        let operations = (2 * TIMES * size.iter().product::<usize>()) as f64;
        compare(21, || in_guest(inputs, way, size, TIMES), || baseline(size))
            .finding("GFLOP/s", |seconds| operations / seconds / 1e9)
    };
    worst([("512³", at([512; 3])), ("128 × 384 × 1536", at([128, 384, 1536]))])
}

pub fn matmul_vs_native(inputs: &Inputs) -> Finding {
    at_both_sizes(inputs, "host", natively)
}

pub fn matmul_vs_openblas(inputs: &Inputs) -> Finding {
    at_both_sizes(inputs, "host", with_numpy)
}

pub fn guest_matmul_vs_native(inputs: &Inputs) -> Finding {
    at_both_sizes(inputs, "tuned", natively)
}

/// Where the call to the host starts to pay: the ratio is that of the middle size.
pub fn small_matmul_vs_loop(inputs: &Inputs) -> Finding {
    const TIMES: usize = 10_000;
    let findings = [8, 12, 16].map(|side| {
        let way = |way| move || in_guest(inputs, way, [side; 3], TIMES);
        (
            side,
            compare(11, way("host"), way("plain"))
                .finding("ns", |seconds| seconds * 1e9 / TIMES as f64),
        )
    });
    let details =
        findings.each_ref().map(|(side, it)| format!("{side}³ {:.2}, {}", it.ratio, it.detail));
    Finding { ratio: findings[1].1.ratio, detail: details.join("; ") }
}
