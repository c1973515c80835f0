//! The lines with which a learned policy starts.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const FIRST_LINE: &str =
    "# Learned by Lockgate from what a run used. Review it before you commit it.\n";

/// A policy file that grants nothing yet.
pub(super) fn new_file() -> String {
    format!(
        "{FIRST_LINE}# Learning again into this file adds to it, and keeps your edits.\nversion = 1\n"
    )
}

/// Whether the file at `path` started as a [`new_file`].
pub(super) fn is_learned_policy(path: &Path) -> bool {
    let mut start = [0; FIRST_LINE.len()];
    let is_candidate = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    is_candidate
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == FIRST_LINE.as_bytes()
}
