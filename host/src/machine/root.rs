//! Small text files under a root. One that is missing or unreadable is simply absent.

use std::fs::{self, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

use super::list;

/// Several times the `cpuinfo` of the largest machine that Linux supports.
const MAX_FILE: u64 = 64 << 20;

pub(super) struct Root<'a>(&'a Path);

impl<'a> Root<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self(path)
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let path = path.as_ref();
        let path = self.0.join(path.strip_prefix("/").unwrap_or(path));
        let file =
            OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
        let mut bytes = Vec::new();
        file.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).replace('\0', ""))
    }

    pub fn line(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(self.text(path)?.lines().next()?.trim().to_owned()).filter(|line| !line.is_empty())
    }

    pub fn number<N: FromStr>(&self, path: impl AsRef<Path>) -> Option<N> {
        self.line(path)?.parse().ok()
    }

    /// A CPU list, unless it is empty.
    pub fn list(&self, path: impl AsRef<Path>) -> Option<Vec<u32>> {
        list::parse_list(&self.line(path)?)
    }

    /// A set of CPUs that the kernel offers as a list, a mask or both.
    pub fn set(&self, folder: &str, list_name: &str, mask_name: &str) -> Option<Vec<u32>> {
        self.list(format!("{folder}/{list_name}"))
            .or_else(|| list::parse_mask(&self.line(format!("{folder}/{mask_name}"))?))
    }

    /// The N of each entry `PREFIXN` in a folder, ascending.
    pub fn numbered(&self, folder: &str, prefix: &str) -> Vec<u32> {
        let entries = fs::read_dir(self.0.join(folder)).into_iter().flatten().flatten();
        let mut numbers: Vec<u32> = entries
            .filter_map(|entry| list::parse_id(entry.file_name().to_str()?.strip_prefix(prefix)?))
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }
}
