//! Whole programs.

#[path = "../../../../guest/examples/wordfreq/counts.rs"]
mod counts;
#[path = "../../../../guest/examples/tensors/header.rs"]
pub mod header;
#[path = "../../../../guest/examples/tensors/stats.rs"]
mod stats;

use std::fs::File;

use lockgate::Policy;
use lockgate_tests::guest;

use crate::inputs::{Inputs, TEXT_BYTES};
use crate::measure::{Finding, Sample, compare, digest, stdout_of, with_deadline};
use crate::native;

/// The whole run of an example on one file.
fn example(name: &str, workers: u32, file: String) -> impl Fn() -> Sample + use<> {
    let (guest, policy) = (guest(name), with_deadline(Policy::builder().map(&file)));
    move || Sample::of(|| digest(stdout_of(&guest, &policy, workers, &[&file])))
}

fn megabytes_a_second(seconds: f64) -> f64 {
    TEXT_BYTES as f64 / seconds / 1e6
}

pub fn scaling(inputs: &Inputs) -> Finding {
    let [two, one] = [2, 1].map(|workers| example("wordfreq", workers, inputs.text(TEXT_BYTES)));
    compare(21, two, one).finding("MB/s", megabytes_a_second)
}

pub fn wordfreq_vs_native(inputs: &Inputs) -> Finding {
    let text = inputs.text(TEXT_BYTES);
    let native = || {
        let (mut counts, mut printed) = (counts::Counts::default(), Vec::new());
        counts.read(File::open(&text).unwrap()).unwrap();
        counts.print(20, &mut printed).unwrap();
        digest(printed)
    };
    compare(5, example("wordfreq", 1, text.clone()), || Sample::of(native))
        .finding("MB/s", megabytes_a_second)
}

pub fn tensors_vs_native(inputs: &Inputs) -> Finding {
    let model = inputs.model();
    let native = || {
        let mut file = File::open(&model).unwrap();
        let tensors = header::read(&mut file).unwrap();
        native::with_mapped(&file, |bytes| {
            let line = |tensor: &header::Tensor| {
                let mut stats = stats::Stats::default();
                assert!(stats.add(
                    tensor.dtype,
                    &bytes[tensor.bytes.start as usize..tensor.bytes.end as usize]
                ));
                format!("{}\t{stats}\n", tensor.name)
            };
            digest(tensors.iter().map(line).collect::<String>())
        })
    };
    compare(11, example("tensors", 1, model.clone()), || Sample::of(native))
        .finding("ms", |s| s * 1e3)
}
