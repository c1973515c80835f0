//! Native programs, in the manner of `std::process`.
//!
//! A program starts only if the operator allowed it, and the kernel then confines it to the guest's
//! own path grants. Unlike in `std`, a pipeline that fails is an error, and dropping a [`Child`] kills
//! it with all its descendants.
//!
//! ```no_run
//! use lockgate_guest::process::Command;
//!
//! let counts = Command::new("sort").pipe("uniq").arg("-c").output_with_input(b"b\na\nb\n")?;
//! assert_eq!(counts.stdout, b"      1 a\n      2 b\n");
//! # Ok::<(), lockgate_guest::Error>(())
//! ```

mod capture;
mod child;
mod command;
mod status;
mod stdio;

use std::time::Duration;

pub use child::Child;
pub use command::Command;
pub use status::{ExitStatus, Output, Status};
pub use stdio::Stdio;

use crate::{ErrorKind, Result};

/// Calls `attempt` at most `attempts` times, and at least once, with a pause in between.
///
/// It tries again only after a pipeline has failed or timed out. Any other error, such as a denial,
/// is returned at once.
///
/// ```no_run
/// # use {lockgate_guest::process::{Command, retry}, std::time::Duration};
/// let output = retry(3, Duration::from_secs(1), || Command::new("fetch").output())?;
/// # Ok::<(), lockgate_guest::Error>(())
/// ```
pub fn retry<T>(
    attempts: u32,
    pause: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    for _ in 1..attempts {
        match attempt() {
            Err(error) if matches!(error.kind(), ErrorKind::Failed | ErrorKind::TimedOut) => {
                std::thread::sleep(pause)
            }
            settled => return settled,
        }
    }
    attempt()
}
