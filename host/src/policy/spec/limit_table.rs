//! Every limit, stated once. The struct, the policy file's table, the flags and `check`'s listing
//! are all made from it, so the command includes this file too.

use std::marker::PhantomData;
use std::time::Duration;

/// Calls `$then!` with one row a limit: `field: type = default, unit, key, flag, help;`.
macro_rules! with_limit_table {
    ($then:ident) => {
        $then! {
            /// Bytes of memories and tables for each instance that Lockgate runs. Default: 4 GiB.
            memory: u64 = 4 << 30, Size, "memory", "max-memory",
                "Memory for each worker [default: 4GiB]";
            /// How long a run or a plugin's call may take. The shortest in a team applies.
            /// Default: none.
            timeout: Option<Duration> = None, Optional<Time>, "timeout", "timeout",
                "End the run after this long, such as 30s";
            /// Bytes of team objects, guarded bytes and queued messages. The lowest in a team
            /// applies. Default: 256 MiB.
            shared: u64 = 256 << 20, Size, "shared", "max-shared",
                "Bytes in the team's objects and queues [default: 256MiB]";
            /// Pipeline stages alive at once, across the workers of one component. Default: 256.
            children: u32 = 256, Count<u32>, "children", "max-children",
                "Children at once [default: 256]";
            /// Lockgate handles for each worker, and as many WASI handles where Lockgate owns the
            /// store. Default: 4096.
            handles: u32 = 4096, Count<u32>, "handles", "max-handles",
                "Handles for each worker [default: 4096]";
            /// Bytes that a team's guests may write to files. The lowest in a team applies.
            /// Default: none.
            write: Option<u64> = None, Optional<Size>, "write", "max-write",
                "Bytes that the guests may write to files";
            /// Bytes of private writable memory (`RLIMIT_DATA`). Default: 16 GiB.
            child_memory: Option<u64> = Some(16 << 30), Optional<Size>, "child-memory",
                "max-child-memory", "Private memory for each child process [default: 16GiB]";
            /// CPU time, rounded up to seconds (`RLIMIT_CPU`). Default: none.
            child_cpu: Option<Duration> = None, Optional<Time>, "child-cpu", "max-child-cpu",
                "CPU time for each child process";
            /// The largest file that it may write (`RLIMIT_FSIZE`). Default: none.
            child_file_size: Option<u64> = None, Optional<Size>, "child-file-size",
                "max-child-file-size", "The largest file that a child may write";
            /// Open descriptors (`RLIMIT_NOFILE`). Default: 1024.
            child_files: Option<u64> = Some(1024), Optional<Count<u64>>, "child-files",
                "max-child-files", "Open descriptors for each child process [default: 1024]";
            /// Processes and threads that the children of one rule may have in a private view
            /// (`RLIMIT_NPROC`). Without a view it counts all of the user's. The kernel exempts root.
            /// Default: 4096 in a view, and otherwise none.
            child_processes: Option<u64> = None, Optional<Count<u64>>, "child-processes",
                "max-child-processes",
                "Processes and threads that children may have [default: 4096 in a private view]";
            /// Bytes of memory that all children and descendants hold together. Default: none.
            total_memory: Option<u64> = None, Optional<Size>, "total-memory", "max-total-memory",
                "Memory for all children together";
            /// CPU time that they use together. Default: none.
            total_cpu: Option<Duration> = None, Optional<Time>, "total-cpu", "max-total-cpu",
                "CPU time for all children together";
            /// Bytes that they write to files on disks. Default: none.
            total_write: Option<u64> = None, Optional<Size>, "total-write", "max-total-write",
                "Bytes that all children together may write to files";
            /// Their processes and threads at once. Default: none.
            total_processes: Option<u64> = None, Optional<Count<u64>>, "total-processes",
                "max-total-processes", "Processes and threads for all children together";
        }
    };
}

pub const UNLIMITED: &str = "unlimited";

/// How a limit's value is written.
pub trait Unit {
    type Value: PartialEq;
    /// Its placeholder in help.
    const NAME: &str;
    /// What `unlimited` stands for.
    const MAX: Self::Value;

    fn parse(text: &str) -> Result<Self::Value, &'static str>;

    /// The value in bytes, seconds or units, and as people write it. None if it is not set.
    fn describe(value: &Self::Value) -> Option<(serde_json::Value, String)>;
}

pub struct Size;
pub struct Time;
pub struct Count<N>(PhantomData<N>);
/// A limit that may be unset, or lifted with `unlimited`.
pub struct Optional<U>(PhantomData<U>);

impl Unit for Size {
    type Value = u64;
    const NAME: &str = "SIZE";
    const MAX: u64 = u64::MAX;

    fn parse(text: &str) -> Result<u64, &'static str> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| size.0).or(Err("expected a size, such as \"1GiB\""))
    }

    fn describe(&bytes: &u64) -> Option<(serde_json::Value, String)> {
        Some((bytes.into(), bytesize::ByteSize(bytes).to_string()))
    }
}

impl Unit for Time {
    type Value = Duration;
    const NAME: &str = "TIME";
    const MAX: Duration = Duration::MAX;

    fn parse(text: &str) -> Result<Duration, &'static str> {
        humantime::parse_duration(text).or(Err("expected a time, such as \"30s\""))
    }

    fn describe(&time: &Duration) -> Option<(serde_json::Value, String)> {
        Some((time.as_secs_f64().into(), humantime::format_duration(time).to_string()))
    }
}

macro_rules! counts {
    ($($number:ty),*) => {$(
        impl Unit for Count<$number> {
            type Value = $number;
            const NAME: &str = "N";
            const MAX: $number = <$number>::MAX;

            fn parse(text: &str) -> Result<$number, &'static str> {
                text.parse().or(Err("expected a whole number"))
            }

            fn describe(&count: &$number) -> Option<(serde_json::Value, String)> {
                Some((count.into(), count.to_string()))
            }
        }
    )*};
}
counts!(u32, u64);

impl<U: Unit> Unit for Optional<U> {
    type Value = Option<U::Value>;
    const NAME: &str = U::NAME;
    const MAX: Self::Value = Some(U::MAX);

    fn parse(text: &str) -> Result<Self::Value, &'static str> {
        if text == UNLIMITED { Ok(Self::MAX) } else { U::parse(text).map(Some) }
    }

    fn describe(value: &Self::Value) -> Option<(serde_json::Value, String)> {
        if *value == Self::MAX {
            return Some((UNLIMITED.into(), UNLIMITED.into()));
        }
        U::describe(value.as_ref()?)
    }
}
