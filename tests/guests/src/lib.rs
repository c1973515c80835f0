//! What the test guests share. It leaves out the SDK, so that a guest can bring its own allocator.

use std::io::{self, BufRead};
use std::str::FromStr;

/// The interfaces as they are, for what the SDK's types rule out.
pub mod raw {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "imports",
        with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
    });
    pub use lockgate::sys::*;
}

/// Defines a `main` that runs the function named by its first argument.
#[macro_export]
macro_rules! scenarios {
    ($($name:ident),+ $(,)?) => {
        fn main() -> Result<()> {
            match &*$crate::arg::<String>(0) {
                $(stringify!($name) => $name(),)+
                other => panic!("there is no scenario {other}"),
            }
        }
    };
}

/// Asserts that a call fails with this kind of error, whether through the SDK or raw.
#[macro_export]
macro_rules! assert_fails {
    ($call:expr, $kind:ident) => {
        match $call {
            Ok(_) => panic!("{} succeeded", stringify!($call)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::$kind, "{}", error.message()),
        }
    };
}

/// The scenario's name is argument 0.
pub fn arg<T: FromStr>(index: usize) -> T {
    let text = std::env::args().nth(index + 1).expect("an argument is missing");
    text.parse().unwrap_or_else(|_| panic!("bad argument {text}"))
}

/// Tells the test that the guest has come this far, and waits to be told to go on.
pub fn pause() {
    println!("paused");
    io::stdin().lock().read_line(&mut String::new()).unwrap();
}

/// The byte at `position` of a test file: each group of eight is a scrambled count.
pub fn byte_at(position: u64) -> u8 {
    ((position / 8 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (position % 8 * 8)) as u8
}

pub fn assert_pattern(bytes: &[u8], offset: u64) {
    let wrong = bytes.iter().zip(offset..).find(|&(&byte, at)| byte != byte_at(at));
    assert_eq!(wrong, None, "in {} bytes from {offset}", bytes.len());
}

pub fn spin() -> ! {
    loop {
        std::hint::black_box(());
    }
}

/// Prints how many nanoseconds `work` took, and the checksum that it returned.
pub fn timed<E>(work: impl FnOnce() -> Result<u64, E>) -> Result<(), E> {
    let started = std::time::Instant::now();
    let checksum = work()?;
    println!("{} {checksum}", started.elapsed().as_nanos());
    Ok(())
}

/// A cache line at a time, so that it is limited by memory and not by the loop.
pub fn sum_words(bytes: &[u8]) -> u64 {
    let (lines, rest) = bytes.as_chunks::<8>().0.as_chunks::<8>();
    let add = |sum: u64, word: [u8; 8]| sum.wrapping_add(u64::from_le_bytes(word));
    let add_line =
        |sums: [u64; 8], line: &[[u8; 8]; 8]| std::array::from_fn(|i| add(sums[i], line[i]));
    let sums = lines.iter().fold([0; 8], add_line);
    sums.map(u64::to_le_bytes).iter().chain(rest).copied().fold(0, add)
}

/// Compiles the manual's guest code.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guests.md")]
#[doc = include_str!("../../../docs/clusters.md")]
pub struct Manual;
