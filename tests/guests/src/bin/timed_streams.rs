//! A file's stream in WASI 0.3, timed alike under Lockgate and under stock Wasmtime.

#[macro_use]
#[path = "../wasi3/mod.rs"]
mod wasi3;

use std::time::Instant;

use lockgate_test_guests::{arg, sum_words};
use wasip3::filesystem::types::{DescriptorFlags, OpenFlags};
use wit_bindgen::StreamResult;

async_scenarios!(read);

/// `PATH BLOCK`
async fn read() {
    let mut buffer = vec![1; arg(2)];
    let started = Instant::now();
    let file = wasi3::fs::open(&arg::<String>(1), OpenFlags::empty(), DescriptorFlags::READ).await;
    let (mut stream, outcome) = file.unwrap().read_via_stream(0);
    let mut checksum = 0u64;
    loop {
        buffer.clear();
        let (StreamResult::Complete(count), filled) = stream.read(buffer).await else { break };
        checksum = checksum.wrapping_add(sum_words(&filled[count.saturating_sub(8)..]));
        buffer = filled;
    }
    outcome.await.unwrap();
    println!("{} {checksum}", started.elapsed().as_nanos());
}
