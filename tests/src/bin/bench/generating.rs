//! The `generate` example, against its own model code built for this CPU, on two threads.

#[path = "../../../../guest/examples/generate/gpt2/mod.rs"]
mod example;
#[path = "../../../../guest/examples/generate/model.rs"]
#[expect(dead_code, reason = "only the making of text is timed")]
mod model;
#[path = "../../../../guest/examples/generate/kernels.rs"]
mod portable_kernels;

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use lockgate_tests::gpt2;

use crate::inputs::Inputs;
use crate::lanes;
use crate::measure::{Finding, Sample, compare, digest};
use crate::native::{self, Weight};
use crate::programs::header;
use model::{Model, Share};

const PROMPT: [u32; 3] = [0, 1, 2];
/// Timed from the first to the last, so that neither side's start counts.
const TOKENS: usize = 41;
const THREADS: usize = 2;

/// The example's kernels, inlined into functions that may use AVX2 and FMA.
mod kernels {
    #![allow(unsafe_code)]
    use super::Weight;
    pub use super::portable_kernels::{Blocks, LINE, exp};

    macro_rules! with_avx2 {
        ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
            pub fn $name($($argument: $type),*) -> $result {
                #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
                unsafe fn compiled($($argument: $type),*) -> $result {
                    super::portable_kernels::$name($($argument),*)
                }
                #[cfg(target_arch = "x86_64")]
                assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"));
                // SAFETY: the CPU has those features.
                unsafe { compiled($($argument),*) }
            }
        )*};
    }
    with_avx2! {
        fn add_product(sums: &mut [f32], inputs: &[f32], matrix: &[Weight], width: usize, blocks: Blocks) -> ();
        fn dot_rows(vector: &[f32], matrix: &[Weight]) -> Vec<f32>;
        fn attend(query: &[f32], keys: &[f32], values: &[f32], mean: &mut [f32]) -> ();
    }
}

/// Two threads that spin for one another.
#[derive(Default)]
struct Pair {
    arrivals: AtomicUsize,
    sums: [Mutex<Vec<f32>>; THREADS],
    bests: [Mutex<Vec<i64>>; THREADS],
}

impl Pair {
    fn meet(&self) {
        let all = (self.arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(THREADS);
        while self.arrivals.load(SeqCst) < all {
            std::hint::spin_loop();
        }
    }

    fn combine<T: Copy>(
        &self,
        slots: &[Mutex<Vec<T>>],
        rank: usize,
        own: &mut [T],
        how: impl Fn(T, T) -> T,
    ) {
        own.clone_into(&mut slots[rank].lock().unwrap());
        self.meet();
        own.iter_mut().zip(&*slots[1 - rank].lock().unwrap()).for_each(|(a, &b)| *a = how(*a, b));
        self.meet();
    }
}

impl model::Host for (&Pair, usize) {
    fn sum(&self, numbers: &mut [f32]) -> io::Result<()> {
        self.0.combine(&self.0.sums, self.1, numbers, |a, b| a + b);
        Ok(())
    }

    fn max(&self, number: i64) -> io::Result<i64> {
        let mut numbers = [number];
        self.0.combine(&self.0.bests, self.1, &mut numbers, i64::max);
        Ok(numbers[0])
    }

    fn add_product(
        &self,
        sums: &mut [f32],
        inputs: &[f32],
        weights: &[Weight],
        width: usize,
    ) -> io::Result<()> {
        kernels::add_product(sums, inputs, weights, width, kernels::Blocks::for_caches(None, None));
        Ok(())
    }
}

fn natively(inputs: &Inputs) -> Sample {
    let config = fs::read(inputs.dir.path("gpt2/config.json")).unwrap();
    let mut file = File::open(inputs.dir.path("gpt2/model.safetensors")).unwrap();
    let (tensors, pair) = (header::read(&mut file).unwrap(), Pair::default());
    native::with_mapped(&file, |bytes| {
        let work = |rank: usize| {
            let fetch = |range: std::ops::Range<u64>| {
                Ok(native::as_weights(&bytes[range.start as usize..range.end as usize]))
            };
            let config = example::Config::parse(&config).unwrap();
            let (share, end_of_text) = (Share { rank, workers: THREADS }, config.end_of_text);
            let weights =
                example::Source { tensors: &tensors, fetch, share }.load(&config).unwrap();
            let (host, blocks) = ((&pair, rank), kernels::Blocks::for_caches(None, None));
            let mut model = example::Gpt2::new(config, weights, &host, blocks);
            let mut next =
                |tokens: &[u32]| model.read(tokens).unwrap().likeliest(&host).unwrap().unwrap();
            let mut token = next(&PROMPT);
            let mut text: String = PROMPT.into_iter().chain([token]).map(gpt2::text_of).collect();
            Sample::of(|| {
                for _ in 1..TOKENS {
                    token = next(&[token]);
                    assert_ne!(token, end_of_text);
                    text += &gpt2::text_of(token);
                }
                digest(text)
            })
        };
        thread::scope(|scope| {
            scope.spawn(|| work(1));
            work(0)
        })
    })
}

fn in_lockgate(inputs: &Inputs) -> Sample {
    let prompt = PROMPT.map(gpt2::text_of).concat();
    let grants = "--timeout 3m --allow-map gpt2 --allow-cpu-info";
    let line = format!("run -w {THREADS} {grants} @generate --tokens {TOKENS} gpt2 {prompt}");
    let mut host = inputs.dir.command(&line).stdout(Stdio::piped()).spawn().unwrap();
    let mut bytes = io::BufReader::new(host.stdout.take().unwrap()).bytes().map(Result::unwrap);
    let mut text = Vec::from_iter(bytes.by_ref().take(prompt.len() + 1));
    let sample = Sample::of(|| {
        text.extend(bytes.take_while(|&byte| byte != b'\n'));
        digest(text)
    });
    assert!(host.wait().unwrap().success());
    sample
}

pub fn generate_vs_native(inputs: &Inputs) -> Finding {
    gpt2::DISTILGPT2.write(&inputs.dir.path("gpt2"));
    compare(31, || in_lockgate(inputs), || natively(inputs))
        .finding("tokens a second", |seconds| (TOKENS - 1) as f64 / seconds)
}
