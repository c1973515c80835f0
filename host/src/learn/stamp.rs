//! Tells a policy that another run has just saved from one that a guest has written.
//!
//! A saved file gets an extended attribute with the time, and a hash of its place and its text. Guests
//! and confined children cannot set one. They can move a stamped file or change it, which the hash shows,
//! or bring back an older one, which the time shows.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

const ATTRIBUTE: &str = "user.lockgate.learned";
const TIME_BYTES: usize = size_of::<u128>();

/// False if the filesystem keeps no such attributes.
pub(super) fn stamp(file: &File, place: &Path, text: &str) -> bool {
    let time = nanoseconds(SystemTime::now()).to_be_bytes();
    let value = [&time[..], digest(place, text.as_bytes()).as_bytes()].concat();
    fsetxattr(file, ATTRIBUTE, &value, XattrFlags::empty()).is_ok()
}

/// Whether `file`, which holds `text`, was saved at `place` after the time `since`.
pub(super) fn is_saved_since(file: &File, place: &Path, text: &[u8], since: SystemTime) -> bool {
    let mut value = [0; TIME_BYTES + blake3::OUT_LEN];
    fgetxattr(file, ATTRIBUTE, &mut value) == Ok(value.len())
        && value[..TIME_BYTES] >= nanoseconds(since).to_be_bytes()[..]
        && digest(place, text) == value[TIME_BYTES..]
}

fn nanoseconds(time: SystemTime) -> u128 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
}

fn digest(place: &Path, text: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(place.as_os_str().as_bytes()).update(&[0]).update(text).finalize()
}
