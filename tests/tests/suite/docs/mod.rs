//! What the manual and past releases promise.

mod layers;
mod manual;
mod recipes;
mod releases;

use std::fs;
use std::path::{Path, PathBuf};

fn files_beneath(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_beneath(&path) } else { vec![path] }).collect()
}
