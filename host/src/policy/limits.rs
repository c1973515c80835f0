use std::time::Duration;

/// How much a guest may use. Change them with [`PolicyBuilder::limits`](super::PolicyBuilder::limits).
///
/// The `child_` limits are rlimits, so each process that a guest starts has its own. Where one is
/// none, a child inherits the host's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of memories and tables for each worker of a [`Run`](crate::Run). Default: 4 GiB.
    pub memory: u64,
    /// How long a [`Run`](crate::Run) may take. The shortest in a team applies. Default: none.
    pub timeout: Option<Duration>,
    /// Bytes of team objects, guarded bytes and queued messages. The lowest in a team applies.
    /// Default: 256 MiB.
    pub shared: u64,
    /// Pipeline stages alive at once, across the workers of one component. Default: 256.
    pub children: u32,
    /// Lockgate handles for each worker, and as many WASI handles in a [`Run`](crate::Run).
    /// Default: 4096.
    pub handles: u32,
    /// Bytes of private writable memory (`RLIMIT_DATA`). Default: 16 GiB.
    pub child_memory: Option<u64>,
    /// CPU time, rounded up to seconds (`RLIMIT_CPU`). Default: none.
    pub child_cpu: Option<Duration>,
    /// The largest file that it may write (`RLIMIT_FSIZE`). Default: none.
    pub child_file_size: Option<u64>,
    /// Open descriptors (`RLIMIT_NOFILE`). Default: 1024.
    pub child_files: Option<u64>,
    /// Processes and threads of the whole user, at which it can no longer fork (`RLIMIT_NPROC`).
    /// The kernel exempts root. Default: none.
    pub child_processes: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 4 << 30,
            timeout: None,
            shared: 256 << 20,
            children: 256,
            handles: 4096,
            child_memory: Some(16 << 30),
            child_cpu: None,
            child_file_size: None,
            child_files: Some(1024),
            child_processes: None,
        }
    }
}
