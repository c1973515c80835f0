use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;

use lockgate::{Policy, Run};
use lockgate_tests::processes::kilobytes;
use lockgate_tests::{Running, guest};

use crate::inputs::{DATA_BYTES, Inputs};
use crate::measure::{Finding, Sample, compare, median, stock_host, timed, with_deadline};

const PAGE: usize = 4096;

fn gigabytes_a_second(seconds: f64) -> f64 {
    DATA_BYTES as f64 / seconds / 1e9
}

fn load_into(data: &str, block: usize) -> impl Fn() -> Sample + use<> {
    timed(Policy::builder().read(data), 1, &["load", data, &block.to_string()])
}

fn sum_words(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().fold(0, |sum, &word| sum.wrapping_add(u64::from_le_bytes(word)))
}

fn pread(data: &str, block: usize) -> Sample {
    let (file, mut space) = (File::open(data).unwrap(), vec![1; block + PAGE]);
    let skip = space.as_ptr().align_offset(PAGE);
    let buffer = &mut space[skip..][..block];
    Sample::of(|| {
        (0..DATA_BYTES as u64).step_by(block).fold(0u64, |sum, offset| {
            file.read_exact_at(buffer, offset).unwrap();
            sum.wrapping_add(sum_words(&buffer[block - 8..]))
        })
    })
}

fn on_stock_wasi(inputs: &Inputs, args: &[&str]) -> Sample {
    let mut host = stock_host("mapped", "timed_files");
    Sample::parse(&Running::start(host.args(args).current_dir(inputs.dir.path(""))).finish().ok())
}

pub fn load_vs_pread(inputs: &Inputs) -> Finding {
    let data = inputs.data();
    let findings =
        [("64 KiB", 64 << 10), ("1 MiB", 1 << 20), ("64 MiB", 64 << 20)].map(|(name, block)| {
            let medians = compare(61, load_into(&data, block), || pread(&data, block));
            medians.finding(&format!("GB/s at {name}"), gigabytes_a_second)
        });
    let ratio = findings.iter().map(|finding| finding.ratio).fold(f64::INFINITY, f64::min);
    Finding { ratio, detail: findings.map(|finding| finding.detail).join("; ") }
}

pub fn load_vs_wasi(inputs: &Inputs) -> Finding {
    let baseline = || on_stock_wasi(inputs, &["read", "data", "1048576"]);
    compare(21, load_into(&inputs.data(), 1 << 20), baseline).finding("GB/s", gigabytes_a_second)
}

pub fn map_vs_wasi(inputs: &Inputs) -> Finding {
    let data = inputs.data();
    let mapped = timed(Policy::builder().map(&data), 1, &["map", &data]);
    compare(11, mapped, || on_stock_wasi(inputs, &["stream", "data", "1048576"]))
        .finding("ms", |s| s * 1e3)
}

pub fn map_sharing(inputs: &Inputs) -> Finding {
    sharing(inputs, "share", DATA_BYTES)
}

pub fn blob_sharing(inputs: &Inputs) -> Finding {
    sharing(inputs, "share_blob", 256 << 20)
}

/// The growth in PSS when eight workers map the same bytes, against that when each has a copy.
fn sharing(inputs: &Inputs, scenario: &str, size: usize) -> Finding {
    const WORKERS: u32 = 8;
    let (data, guest) = (inputs.data(), guest("timed"));
    let sum = sum_words(&std::fs::read(&data).unwrap()[..size]).to_le_bytes();
    let policy = with_deadline(Policy::builder().map(&data).limits(|it| it.shared = 1 << 30));
    let pss = || kilobytes("/proc/self/smaps_rollup", "Pss") as f64 / 1024.0;
    let growth = |maps: bool| {
        let args = [scenario, &data, &size.to_string(), &maps.to_string()];
        let run = Run::new(&guest, &policy).workers(WORKERS).args(args);
        let step = run.native().barrier("host", WORKERS + 1).unwrap();
        let running = thread::spawn(|| run.run().unwrap());
        step.wait(None).unwrap();
        let before = pss();
        step.wait(None).unwrap();
        assert!(step.exchange(sum.into(), None).unwrap().iter().all(|theirs| *theirs == sum));
        let after = pss();
        step.wait(None).unwrap();
        assert!(running.join().unwrap().success());
        after - before
    };
    let [shared, copied] = [true, false].map(|maps| median((0..3).map(|_| growth(maps)).collect()));
    Finding { ratio: copied / shared, detail: format!("{shared:.0} against {copied:.0} MiB") }
}
