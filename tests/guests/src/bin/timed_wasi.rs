//! The stock WASI side of the benchmarks.

use std::fs::File;
use std::io::{Read, Result};

use lockgate_test_guests::{arg, scenarios, sum_words, timed};

scenarios!(load, stream);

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

/// Sums the file, a block at a time.
fn stream() -> Result<()> {
    let mut buffer = vec![1; arg(2)];
    timed(|| {
        let mut file = File::open(arg::<String>(1))?;
        (0..file.metadata()?.len() / buffer.len() as u64).try_fold(0u64, |sum, _| {
            file.read_exact(&mut buffer)?;
            Ok(sum.wrapping_add(sum_words(&buffer)))
        })
    })
}
