//! Between `wasi:filesystem`'s types and Linux's.

use rustix::fs::{self, FileType, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::{Errno, Result};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Advice, DescriptorFlags, DescriptorStat, DescriptorType, ErrorCode, MetadataHashValue,
    NewTimestamp, OpenFlags, PathFlags,
};

use super::Metadata;

pub(super) fn error_code(errno: Errno) -> ErrorCode {
    match errno {
        // wasmtime-wasi's table lacks these.
        Errno::DQUOT => ErrorCode::Quota,
        Errno::XDEV => ErrorCode::CrossDevice,
        Errno::AGAIN => ErrorCode::WouldBlock,
        Errno::ROFS => ErrorCode::ReadOnly,
        Errno::TXTBSY => ErrorCode::TextFileBusy,
        Errno::DEADLK => ErrorCode::Deadlock,
        Errno::MSGSIZE => ErrorCode::MessageSize,
        Errno::NODEV => ErrorCode::NoDevice,
        Errno::NOLCK => ErrorCode::NoLock,
        Errno::NOTRECOVERABLE => ErrorCode::NotRecoverable,
        Errno::NOTTY => ErrorCode::NoTty,
        Errno::NXIO => ErrorCode::NoSuchDevice,
        // WASI 0.2 has no code for these, and the nearest says more than `io` would.
        Errno::MFILE | Errno::NFILE => ErrorCode::InsufficientMemory,
        Errno::NOSYS => ErrorCode::Unsupported,
        errno => std::io::Error::from(errno).into(),
    }
}

pub(super) fn descriptor_type(file_type: FileType) -> DescriptorType {
    match file_type {
        FileType::RegularFile => DescriptorType::RegularFile,
        FileType::Directory => DescriptorType::Directory,
        FileType::Symlink => DescriptorType::SymbolicLink,
        FileType::Fifo => DescriptorType::Fifo,
        FileType::Socket => DescriptorType::Socket,
        FileType::CharacterDevice => DescriptorType::CharacterDevice,
        FileType::BlockDevice => DescriptorType::BlockDevice,
        FileType::Unknown => DescriptorType::Unknown,
    }
}

pub(super) fn descriptor_stat(metadata: Metadata) -> DescriptorStat {
    let datetime = |time: Timespec| {
        Some(Datetime { seconds: time.tv_sec.try_into().ok()?, nanoseconds: time.tv_nsec as u32 })
    };
    let [accessed, modified, changed] = metadata.times.map(datetime);
    DescriptorStat {
        type_: descriptor_type(metadata.file_type),
        link_count: metadata.links,
        size: metadata.size,
        data_access_timestamp: accessed,
        data_modification_timestamp: modified,
        status_change_timestamp: changed,
    }
}

/// A libc takes the lower half for the inode, and has no device, so that half must tell devices apart.
pub(super) fn metadata_hash(metadata: Metadata) -> MetadataHashValue {
    let scattered_device = metadata.device.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    MetadataHashValue { lower: metadata.inode ^ scattered_device, upper: metadata.device }
}

pub(super) fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
}

pub(super) fn open_flags(path: PathFlags, open: OpenFlags, descriptor: DescriptorFlags) -> OFlags {
    let wants = |flag| descriptor.contains(flag);
    let mode = match (wants(DescriptorFlags::READ), wants(DescriptorFlags::WRITE)) {
        (_, false) => OFlags::RDONLY,
        (false, true) => OFlags::WRONLY,
        (true, true) => OFlags::RDWR,
    };
    let flags = [
        (!follows(path), OFlags::NOFOLLOW),
        (open.contains(OpenFlags::CREATE), OFlags::CREATE),
        (open.contains(OpenFlags::DIRECTORY), OFlags::DIRECTORY),
        (open.contains(OpenFlags::EXCLUSIVE), OFlags::EXCL),
        (open.contains(OpenFlags::TRUNCATE), OFlags::TRUNC),
        (wants(DescriptorFlags::FILE_INTEGRITY_SYNC), OFlags::SYNC),
        (wants(DescriptorFlags::DATA_INTEGRITY_SYNC), OFlags::DSYNC),
    ];
    flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).fold(mode, OFlags::union)
}

pub(super) fn timestamps(accessed: NewTimestamp, modified: NewTimestamp) -> Result<Timestamps> {
    let timespec = |time| match time {
        NewTimestamp::NoChange => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }),
        NewTimestamp::Now => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }) => Ok(Timespec {
            tv_sec: seconds.try_into().or(Err(Errno::OVERFLOW))?,
            tv_nsec: nanoseconds.into(),
        }),
    };
    Ok(Timestamps { last_access: timespec(accessed)?, last_modification: timespec(modified)? })
}

pub(super) fn advice(advice: Advice) -> fs::Advice {
    match advice {
        Advice::Normal => fs::Advice::Normal,
        Advice::Sequential => fs::Advice::Sequential,
        Advice::Random => fs::Advice::Random,
        Advice::WillNeed => fs::Advice::WillNeed,
        Advice::DontNeed => fs::Advice::DontNeed,
        Advice::NoReuse => fs::Advice::NoReuse,
    }
}
