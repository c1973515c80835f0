//! What `/proc` says of this process, and of those that tests start.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A number of seconds that no other `sleep` on the machine has, by which to find a test's own.
pub fn unique_seconds() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("300.{:08}{:04}", std::process::id(), NEXT.fetch_add(1, Relaxed))
}

/// How many live processes are `sleep SECONDS`.
pub fn sleepers(seconds: &str) -> usize {
    let wanted = format!("sleep\0{seconds}\0").into_bytes();
    let folders = fs::read_dir("/proc").unwrap().flatten();
    folders
        .filter(|it| fs::read(it.path().join("cmdline")).is_ok_and(|line| line == wanted))
        .count()
}

/// What all of a process's threads have used so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

/// A `NAME: N kB` line of a file.
pub fn kilobytes(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

/// What this process holds.
#[derive(Debug)]
pub struct Holdings {
    pub descriptors: usize,
    pub threads: usize,
    pub children: usize,
    pub mappings: usize,
    pub heap_bytes: usize,
    pub resident_bytes: u64,
}

impl Holdings {
    pub fn now() -> Self {
        let tasks: Vec<_> = fs::read_dir("/proc/self/task").unwrap().flatten().collect();
        let children =
            tasks.iter().filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
        #[expect(unsafe_code)]
        // SAFETY: it has no preconditions.
        let heap = unsafe { nix::libc::mallinfo2() };
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            threads: tasks.len(),
            children: children.map(|list| list.split_whitespace().count()).sum(),
            mappings: fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
            heap_bytes: heap.uordblks + heap.hblkhd,
            resident_bytes: kilobytes("/proc/self/status", "RssAnon") << 10,
        }
    }

    /// The C library keeps some arenas and thread stacks for reuse, hence the allowances.
    #[track_caller]
    pub fn assert_restored(&self) {
        crate::eventually("every thread has gone", || Self::now().threads == self.threads);
        let now = Self::now();
        assert!(
            (now.descriptors, now.children) == (self.descriptors, self.children)
                && now.mappings <= self.mappings + 48
                && now.heap_bytes <= self.heap_bytes + (128 << 10)
                && now.resident_bytes <= self.resident_bytes + (32 << 20),
            "began with {self:?}, ended with {now:?}"
        );
    }
}
