//! The folder of compiled code. An entry is mapped as it is, so its size costs a start nothing.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::base::text;

const WRITABLE_BY_OTHERS: u32 = 0o022;
const EXTENSION: &str = "cwasm";
/// Past this, a new entry displaces those that were used longest ago.
const MAX_BYTES: u64 = 2 << 30;

pub(super) struct Cache(PathBuf);

impl Cache {
    /// None if the folder cannot be used, which only costs time.
    pub fn open(folder: &Path) -> Option<Self> {
        Self::try_open(folder).inspect_err(|error| warn(folder, error)).ok()
    }

    fn try_open(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let metadata = fs::metadata(folder)?;
        if metadata.uid() != nix::unistd::geteuid().as_raw()
            || metadata.mode() & WRITABLE_BY_OTHERS != 0
        {
            return Err(io::Error::other("other users can write it"));
        }
        Ok(Self(folder.into()))
    }

    pub fn fetch_or_compile(&self, engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Component> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let settings = hasher.hash_one(engine.precompile_compatibility_hash());
        let entry = self.0.join(format!("{:x}-{settings:016x}.{EXTENSION}", Sha256::digest(wasm)));
        #[expect(unsafe_code)]
        // SAFETY: only this user can write the folder, no guest may, and entries appear whole and
        // never change. Wasmtime refuses one from another version or for another CPU.
        let fetched = unsafe {
            // The second way is for a folder that is mounted `noexec`.
            Component::deserialize_file(engine, &entry)
                .or_else(|_| Component::deserialize(engine, fs::read(&entry)?))
        };
        fetched.or_else(|_| {
            let component = Component::from_binary(engine, wasm)?;
            if let Err(error) = self.store(&entry, &component.serialize()?) {
                warn(&self.0, &error);
            }
            Ok(component)
        })
    }

    fn store(&self, entry: &Path, code: &[u8]) -> io::Result<()> {
        self.trim_to(MAX_BYTES.saturating_sub(code.len() as u64))?;
        let suffix = format!(".{EXTENSION}");
        let mut file = tempfile::Builder::new().suffix(&suffix).tempfile_in(&self.0)?;
        file.write_all(code)?;
        file.as_file().sync_data()?;
        Ok(file.persist(entry).map(drop)?)
    }

    fn trim_to(&self, limit: u64) -> io::Result<()> {
        let paths = fs::read_dir(&self.0)?.flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension() == Some(EXTENSION.as_ref()));
        let mut entries =
            Vec::from_iter(paths.filter_map(|path| Some((path.metadata().ok()?, path))));
        entries.sort_by_key(|(metadata, _)| Reverse(metadata.atime()));
        let mut total = 0;
        for (metadata, path) in entries {
            total += metadata.len();
            if total > limit {
                // Another process may have got there first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn warn(folder: &Path, error: &io::Error) {
    tracing::warn!("not caching compiled code in {}: {error}", text::path(folder));
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn trimming_removes_only_the_entries_that_were_used_longest_ago() {
        let folder = tempfile::tempdir().unwrap();
        for (name, days_ago) in [("old.cwasm", 9), ("new.cwasm", 1), ("other.txt", 20)] {
            let mut file = fs::File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            let used = SystemTime::now() - Duration::from_hours(24 * days_ago);
            file.set_times(fs::FileTimes::new().set_accessed(used)).unwrap();
        }
        Cache(folder.path().into()).trim_to(150).unwrap();
        let left =
            ["old.cwasm", "new.cwasm", "other.txt"].map(|name| folder.path().join(name).exists());
        assert_eq!(left, [false, true, true]);
    }
}
