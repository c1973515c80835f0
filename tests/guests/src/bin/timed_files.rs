//! Ordinary `std::fs` work, timed alike under Lockgate and under stock Wasmtime.

use std::fs::{self, File};
use std::io::{Read, Result, Write};

use lockgate_test_guests::{arg, scenarios, sum_words, timed};

scenarios!(read, stream, write, small_files);

/// `PATH BLOCK`
fn read() -> Result<()> {
    let (mut file, mut buffer) = (File::open(arg::<String>(1))?, vec![1; arg(2)]);
    let blocks = file.metadata()?.len() / buffer.len() as u64;
    timed(|| {
        (0..blocks).try_fold(0u64, |sum, _| {
            file.read_exact(&mut buffer)?;
            Ok(sum.wrapping_add(sum_words(&buffer[buffer.len() - 8..])))
        })
    })
}

/// `PATH BLOCK BLOCKS`
fn write() -> Result<()> {
    let (mut file, buffer) = (File::create(arg::<String>(1))?, vec![1; arg(2)]);
    timed(|| {
        (0..arg(3)).try_for_each(|_: u32| file.write_all(&buffer))?;
        file.metadata().map(|metadata| metadata.len())
    })?;
    fs::remove_file(arg::<String>(1))
}

/// `FOLDER COUNT`
fn small_files() -> Result<()> {
    let folder: String = arg(1);
    let paths = Vec::from_iter((0..arg(2)).map(|number: u32| format!("{folder}/{number}")));
    timed(|| {
        paths.iter().try_fold(0u64, |sum, path| {
            let size = fs::metadata(path)?.len();
            Ok(sum.wrapping_add(size).wrapping_add(sum_words(&fs::read(path)?)))
        })
    })
}

/// `PATH BLOCK`: sums the whole file.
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
