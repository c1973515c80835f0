//! The folder of compiled code. An entry is mapped as it is, so its size costs a start nothing.
//!
//! An entry appears whole, and is never replaced. Over NFS, replacing or removing a file takes it
//! from under the other machines that have it mapped.
//!
//! An entry ends in its own checksum. Reading all of it would slow each start, so an empty file beside
//! it records that it has been checked: that stamp's modification time is the entry's change time,
//! which the kernel moves whenever anything writes the entry.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use blake3::Hash;
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};
use wasmtime::Engine;

use super::code::{Code, Format};
use crate::base::text;
use crate::scope::create_private_folder;

const WRITABLE_BY_OTHERS: u32 = 0o022;
const EXTENSION: &str = "cwasm";
const STAMP_EXTENSION: &str = "checked";
/// An older stamp does not count, because a failing disk damages a file without moving its times.
const STAMP_LIFETIME: Duration = Duration::from_hours(24);
const TEMPORARY_PREFIX: &str = ".tmp";
/// Past this, a new entry displaces those that were used longest ago.
const MAX_BYTES: u64 = 2 << 30;
/// An entry that does not load keeps its name, so a good one takes the next of this many.
const NAMES_PER_ENTRY: u32 = 4;
/// A temporary file that has not been written for this long has lost its process.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);
/// How long another machine may be running the code of an entry that it read over NFS.
const LONGEST_REMOTE_RUN: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
pub(crate) struct Cache(PathBuf);

/// The place of one file's code, for one engine.
pub(crate) struct Entry<'a> {
    cache: &'a Cache,
    engine: &'a Engine,
    format: Format,
    key: String,
}

/// Engines with the same hash can run each other's code.
pub(super) fn compatibility_hash(engine: &Engine) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(engine.precompile_compatibility_hash())
}

impl Cache {
    /// None if the folder cannot be used, which only costs time.
    pub fn open(folder: &Path) -> Option<Self> {
        let cache = Self(folder.into());
        cache.prepare().inspect_err(|error| cache.warn(error)).ok()?;
        Some(cache)
    }

    fn prepare(&self) -> io::Result<()> {
        let metadata = fs::metadata(&self.0)
            .or_else(|_| create_private_folder(&self.0).and_then(|()| fs::metadata(&self.0)))?;
        if metadata.uid() != nix::unistd::geteuid().as_raw()
            || metadata.mode() & WRITABLE_BY_OTHERS != 0
        {
            return Err(io::Error::other("other users can write it"));
        }
        Ok(())
    }

    pub fn warn(&self, error: &io::Error) {
        tracing::warn!("not caching compiled code in {}: {error}", text::path(&self.0));
    }

    pub fn entry<'a>(&'a self, engine: &'a Engine, format: Format, hash: Hash) -> Entry<'a> {
        let settings = compatibility_hash(engine);
        let key = format!("{hash}-{settings:016x}-sum");
        Entry { cache: self, engine, format, key }
    }

    /// Removes abandoned temporary files, and the entries past `limit` that were not used within
    /// `spared`.
    fn trim_to(&self, limit: u64, spared: Duration) -> io::Result<()> {
        let is_older = |time: io::Result<SystemTime>, age| {
            time.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
        };
        let files = fs::read_dir(&self.0)?.flatten();
        let mut files = Vec::from_iter(files.filter_map(|it| Some((it.metadata().ok()?, it))));
        files.sort_by_key(|(metadata, _)| Reverse(metadata.atime()));
        let mut total = 0;
        for (metadata, file) in files {
            let name = file.file_name();
            let must_go = if name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()) {
                is_older(metadata.modified(), ABANDONED_AFTER)
            } else if Path::new(&name).extension() == Some(EXTENSION.as_ref()) {
                total += metadata.len();
                total > limit && is_older(metadata.accessed(), spared)
            } else {
                false
            };
            if must_go {
                // Another process may have got there first.
                let _ = fs::remove_file(file.path());
                let _ = fs::remove_file(file.path().with_extension(STAMP_EXTENSION));
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        (0..NAMES_PER_ENTRY).map(|n| self.cache.0.join(format!("{}-{n}.{EXTENSION}", self.key)))
    }

    pub fn fetch(&self) -> Option<Code> {
        self.paths().find_map(|path| self.load(&path).ok())
    }

    #[expect(unsafe_code)]
    fn load(&self, path: &Path) -> wasmtime::Result<Code> {
        check(path)?;
        // SAFETY: only this user can write the folder, no guest may, and the entry is as it was
        // stored. Wasmtime refuses one from another version or for another CPU.
        unsafe {
            // The second way is for a folder that is mounted `noexec`.
            (self.format.map(self.engine, path))
                .or_else(|_| self.format.load(self.engine, &fs::read(path)?))
        }
    }

    /// Returns the code as mapped from its entry, which is where `perf` finds its functions' names.
    pub fn store(&self, image: &[u8]) -> io::Result<Code> {
        let folder = &self.cache.0;
        let is_remote = statfs(folder)?.filesystem_type() == NFS_SUPER_MAGIC;
        let spared = if is_remote { LONGEST_REMOTE_RUN } else { Duration::ZERO };
        self.cache.trim_to(MAX_BYTES.saturating_sub(image.len() as u64), spared)?;

        let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
        file.write_all(image)?;
        file.write_all(blake3::hash(image).as_bytes())?;
        file.as_file().sync_data()?;
        let mut unpublished = file.into_temp_path();
        for path in self.paths() {
            match unpublished.persist_noclobber(&path) {
                Ok(()) => return self.load(&path).map_err(io::Error::other),
                Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => {
                    unpublished = refusal.path;
                }
                Err(refusal) => return Err(refusal.error),
            }
            // Another process may have compiled the same file meanwhile.
            if let Ok(code) = self.load(&path) {
                return Ok(code);
            }
        }
        Err(io::Error::other("its entries are damaged, so delete the folder"))
    }
}

/// Fails unless the entry at `path` matches its checksum, or has done so since it last changed.
fn check(path: &Path) -> io::Result<()> {
    let changed_at = |metadata: &Metadata| {
        SystemTime::UNIX_EPOCH
            + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32)
    };
    let (entry, stamp_path) = (fs::metadata(path)?, path.with_extension(STAMP_EXTENSION));
    if let Ok(stamp) = fs::metadata(&stamp_path)
        && stamp.modified()? == changed_at(&entry)
        && changed_at(&stamp).elapsed().unwrap_or_default() < STAMP_LIFETIME
    {
        return Ok(());
    }
    let (mut file, mut hasher) = (File::open(path)?, blake3::Hasher::new());
    let mut stated = [0; blake3::OUT_LEN];
    let mut image = (&file).take(entry.len().saturating_sub(stated.len() as u64));
    let mut piece = vec![0; 64 << 10];
    while let count @ 1.. = image.read(&mut piece)? {
        hasher.update(&piece[..count]);
    }
    file.read_exact(&mut stated)?;
    if hasher.finalize() != stated {
        return Err(io::ErrorKind::InvalidData.into());
    }
    // Without a stamp, as in a read-only folder, the next start only has to check again.
    let _ = File::create(stamp_path).and_then(|stamp| stamp.set_modified(changed_at(&entry)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of these files, each last used so many days ago, outlive a trim to one file's size.
    fn survivors<const N: usize>(files: [(&str, u64); N], spared: Duration) -> [bool; N] {
        let folder = tempfile::tempdir().unwrap();
        for (name, days_ago) in files {
            let mut file = fs::File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            let used = SystemTime::now() - Duration::from_hours(24 * days_ago);
            file.set_times(fs::FileTimes::new().set_accessed(used).set_modified(used)).unwrap();
        }
        Cache(folder.path().into()).trim_to(150, spared).unwrap();
        files.map(|(name, _)| folder.path().join(name).exists())
    }

    #[test]
    fn trimming_removes_only_the_entries_that_were_used_longest_ago() {
        let files = [("old.cwasm", 9), ("new.cwasm", 1), ("other.txt", 20)];
        assert_eq!(survivors(files, Duration::ZERO), [false, true, true]);
    }

    #[test]
    fn trimming_spares_what_another_machine_may_have_mapped() {
        let files = [("old.cwasm", 9), ("recent.cwasm", 2), ("new.cwasm", 1)];
        assert_eq!(survivors(files, LONGEST_REMOTE_RUN), [false, true, true]);
    }
}
