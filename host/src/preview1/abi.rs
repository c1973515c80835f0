//! Preview 1's numbers and layouts.

use rustix::fs::{FileType, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;

use crate::capability::files::Metadata;

pub const FDFLAG_APPEND: u16 = 1;
pub const FDFLAG_DSYNC: u16 = 2;
pub const FDFLAG_NONBLOCK: u16 = 4;
pub const FDFLAG_SYNC: u16 = 16;

pub const RIGHT_READ: u64 = 1 << 1;
pub const RIGHT_WRITE: u64 = 1 << 6;
/// The rights numbered 0 to 29. Grants decide what is allowed, so these only describe a descriptor.
pub const ALL_RIGHTS: u64 = (1 << 30) - 1;
/// Data sync, read, seek, tell, write, allocate, set size, poll, and the two for sockets.
const NOT_FOR_FOLDERS: u64 = 0b1_0110_0111 | 1 << 22 | 0b111 << 27;
/// No call sets a size by path, and rights cannot be dropped, so this one is not offered.
const RIGHT_SET_SIZE_BY_PATH: u64 = 1 << 19;
pub const FOLDER_RIGHTS: u64 = ALL_RIGHTS & !NOT_FOR_FOLDERS & !RIGHT_SET_SIZE_BY_PATH;

/// Linux's errors, in the order of preview 1's numbers from 1.
#[rustfmt::skip]
const ERRORS: [Errno; 75] = [
    Errno::TOOBIG, Errno::ACCESS, Errno::ADDRINUSE, Errno::ADDRNOTAVAIL, Errno::AFNOSUPPORT,
    Errno::AGAIN, Errno::ALREADY, Errno::BADF, Errno::BADMSG, Errno::BUSY, Errno::CANCELED,
    Errno::CHILD, Errno::CONNABORTED, Errno::CONNREFUSED, Errno::CONNRESET, Errno::DEADLK,
    Errno::DESTADDRREQ, Errno::DOM, Errno::DQUOT, Errno::EXIST, Errno::FAULT, Errno::FBIG,
    Errno::HOSTUNREACH, Errno::IDRM, Errno::ILSEQ, Errno::INPROGRESS, Errno::INTR, Errno::INVAL,
    Errno::IO, Errno::ISCONN, Errno::ISDIR, Errno::LOOP, Errno::MFILE, Errno::MLINK, Errno::MSGSIZE,
    Errno::MULTIHOP, Errno::NAMETOOLONG, Errno::NETDOWN, Errno::NETRESET, Errno::NETUNREACH,
    Errno::NFILE, Errno::NOBUFS, Errno::NODEV, Errno::NOENT, Errno::NOEXEC, Errno::NOLCK,
    Errno::NOLINK, Errno::NOMEM, Errno::NOMSG, Errno::NOPROTOOPT, Errno::NOSPC, Errno::NOSYS,
    Errno::NOTCONN, Errno::NOTDIR, Errno::NOTEMPTY, Errno::NOTRECOVERABLE, Errno::NOTSOCK,
    Errno::NOTSUP, Errno::NOTTY, Errno::NXIO, Errno::OVERFLOW, Errno::OWNERDEAD, Errno::PERM,
    Errno::PIPE, Errno::PROTO, Errno::PROTONOSUPPORT, Errno::PROTOTYPE, Errno::RANGE, Errno::ROFS,
    Errno::SPIPE, Errno::SRCH, Errno::STALE, Errno::TIMEDOUT, Errno::TXTBSY, Errno::XDEV,
];

pub fn error_number(errno: Errno) -> u16 {
    match ERRORS.iter().position(|&known| known == errno) {
        Some(index) => index as u16 + 1,
        None => error_number(Errno::IO),
    }
}

pub fn file_type(file_type: FileType) -> u8 {
    match file_type {
        FileType::Unknown | FileType::Fifo => 0,
        FileType::BlockDevice => 1,
        FileType::CharacterDevice => 2,
        FileType::Directory => 3,
        FileType::RegularFile => 4,
        FileType::Socket => 6,
        FileType::Symlink => 7,
    }
}

/// Times before 1970 become 0.
pub fn nanoseconds(time: Timespec) -> u64 {
    let total = i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec);
    total.clamp(0, u64::MAX.into()) as u64
}

/// A `filestat`, as its eight words.
pub fn filestat(metadata: Metadata) -> [u64; 8] {
    let Metadata { device, inode, links, size, .. } = metadata;
    let [accessed, modified, changed] = metadata.times.map(nanoseconds);
    [device, inode, file_type(metadata.file_type).into(), links, size, accessed, modified, changed]
}

/// `flags` has two bits for each time: to take the value given, or the present.
pub fn timestamps(accessed: u64, modified: u64, flags: u32) -> Result<Timestamps, Errno> {
    let timespec = |nanos: u64, bits: u32| match bits & 0b11 {
        0 => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }),
        1 => Ok(Timespec {
            tv_sec: (nanos / 1_000_000_000) as _,
            tv_nsec: (nanos % 1_000_000_000) as _,
        }),
        2 => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        _ => Err(Errno::INVAL),
    };
    Ok(Timestamps {
        last_access: timespec(accessed, flags)?,
        last_modification: timespec(modified, flags >> 2)?,
    })
}
