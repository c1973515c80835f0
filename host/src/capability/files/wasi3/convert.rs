//! The types of `wasi:filesystem` that changed in 0.3. For the others, those of 0.2 serve.

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::{Errno, Result};
use wasmtime_wasi::p2::bindings::filesystem::types as v2;
use wasmtime_wasi::p3::bindings::clocks::system_clock::Instant;
use wasmtime_wasi::p3::bindings::filesystem::types::{
    DescriptorStat, DescriptorType, ErrorCode, NewTimestamp,
};

use crate::capability::files::{Metadata, convert};

/// Matches `$value`, of the 0.2 type: each `$same` case keeps its name, and one case is gone.
macro_rules! renamed {
    ($value:expr, $type:ident, $gone:ident => $instead:expr, $($same:ident)*) => {
        match $value {
            $(v2::$type::$same => $type::$same,)*
            v2::$type::$gone => $instead,
        }
    };
}

pub(super) fn error_code(errno: Errno) -> ErrorCode {
    renamed!(
        convert::error_code(errno), ErrorCode, WouldBlock => ErrorCode::Busy,
        Access Already BadDescriptor Busy Deadlock Quota Exist FileTooLarge IllegalByteSequence
        InProgress Interrupted Invalid Io IsDirectory Loop TooManyLinks MessageSize NameTooLong
        NoDevice NoEntry NoLock InsufficientMemory InsufficientSpace NotDirectory NotEmpty
        NotRecoverable Unsupported NoTty NoSuchDevice Overflow NotPermitted Pipe ReadOnly
        InvalidSeek TextFileBusy CrossDevice
    )
}

pub(super) fn descriptor_type(older: v2::DescriptorType) -> DescriptorType {
    renamed!(
        older, DescriptorType, Unknown => DescriptorType::Other(None),
        BlockDevice CharacterDevice Directory Fifo SymbolicLink RegularFile Socket
    )
}

/// In 0.3, a call that may create a file opens it for writing, and for reading unless it asks to write.
pub(super) fn implied(how: v2::OpenFlags, flags: v2::DescriptorFlags) -> v2::DescriptorFlags {
    use v2::DescriptorFlags as Flags;
    let is_implied = how.contains(v2::OpenFlags::CREATE) && !flags.contains(Flags::WRITE);
    if is_implied { flags | Flags::READ | Flags::WRITE } else { flags }
}

/// Unlike 0.2, this can tell of a time before 1970.
pub(super) fn descriptor_stat(metadata: Metadata) -> DescriptorStat {
    let instant =
        |time: Timespec| Some(Instant { seconds: time.tv_sec, nanoseconds: time.tv_nsec as u32 });
    DescriptorStat {
        type_: descriptor_type(convert::descriptor_type(metadata.file_type)),
        link_count: metadata.links,
        size: metadata.size,
        data_access_timestamp: instant(metadata.times[0]),
        data_modification_timestamp: instant(metadata.times[1]),
        status_change_timestamp: instant(metadata.times[2]),
    }
}

pub(super) fn timestamps(accessed: NewTimestamp, modified: NewTimestamp) -> Result<Timestamps> {
    let timespec = |time| match time {
        NewTimestamp::NoChange => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }),
        NewTimestamp::Now => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        NewTimestamp::Timestamp(Instant { seconds, nanoseconds: fraction @ ..1_000_000_000 }) => {
            Ok(Timespec { tv_sec: seconds, tv_nsec: fraction.into() })
        }
        NewTimestamp::Timestamp(_) => Err(Errno::INVAL),
    };
    Ok(Timestamps { last_access: timespec(accessed)?, last_modification: timespec(modified)? })
}
