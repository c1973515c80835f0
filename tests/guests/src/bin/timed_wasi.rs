//! The stock WASI side of the benchmarks.

use std::fs::{self, File};
use std::io::{Read, Result};

use lockgate_test_guests::{arg, scenarios, sum_words, timed};

scenarios!(load, read_whole);

fn load() -> Result<()> {
    let (mut file, mut buffer) = (File::open(arg::<String>(1))?, vec![1; arg(2)]);
    let blocks = file.metadata()?.len() / buffer.len() as u64;
    timed(|| {
        (0..blocks).try_fold(0u64, |sum, _| {
            file.read_exact(&mut buffer)?;
            Ok(sum.wrapping_add(sum_words(&buffer[buffer.len() - 8..])))
        })
    })
}

fn read_whole() -> Result<()> {
    timed(|| Ok(sum_words(&fs::read(arg::<String>(1))?)))
}
