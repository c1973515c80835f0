//! Opens, truncates and makes files for a child, where the kernel cannot be left to do it.
//!
//! Landlock does not see what the broker does, so this applies the jail's grants itself.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, ResolveFlag, open, openat};
use nix::libc::{self, c_int, c_long};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmod, fchmodat, fstat, major, mknodat};
use nix::unistd::ftruncate;

use crate::base::fd;
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::lookup::Found;
use crate::confine::broker::path_call::{PathArgument, PathCall};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::bpf::Test;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::seccomp::rules::truncates_unwritten;
use crate::confine::sys::procfs::is_in_proc;
use crate::confine::sys::raw;

const NO_ACCESS: Answer = Answer::Refuse(Errno::EACCES);
const SET_ID: u64 = (libc::S_ISUID | libc::S_ISGID) as u64;
/// A `struct open_how`: flags, mode and limits.
const OPEN_HOW_BYTES: usize = 24;
/// `/dev/null`, `/dev/zero` and the like, which are the same for every opener.
const MEMORY_DEVICES: u64 = 1;

/// Each call, with the index of its path. The filter tests the argument after that.
const OPEN: &[(c_long, usize)] = &[
    (libc::SYS_openat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 0),
];
const MKNOD: &[(c_long, usize)] = &[
    (libc::SYS_mknodat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 0),
];

pub(super) struct Opening {
    pub has_own_tmp: bool,
    /// For a Landlock that ignores truncation.
    pub guards_truncation: bool,
}

struct Open {
    at: PathArgument,
    path: PathBuf,
    flags: OFlag,
    mode: u64,
    limits: ResolveFlag,
}

impl Handler for Opening {
    fn calls(&self) -> Vec<Wanted> {
        let mut wanted = vec![Wanted::all(libc::SYS_openat2)];
        for &(number, path) in OPEN {
            let unnamed = Test::masked(path + 1, libc::O_TMPFILE, &[libc::O_TMPFILE]);
            wanted.extend((!self.has_own_tmp).then(|| Wanted::when(number, unnamed)));
            let truncating = truncates_unwritten(path + 1);
            wanted.extend(self.guards_truncation.then(|| Wanted::when(number, truncating)));
        }
        wanted.extend(self.guards_truncation.then(|| Wanted::all(libc::SYS_truncate)));
        for &(number, path) in MKNOD {
            let special = Test::masked(
                path + 1,
                libc::S_IFMT as c_int,
                &[libc::S_IFIFO as c_int, libc::S_IFSOCK as c_int],
            );
            wanted.push(Wanted::when(number, special));
        }
        wanted
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        let answer = match PathCall::decode(call)? {
            PathCall::Open { at, flags, mode } => match Open::new(call, at, flags, mode) {
                Ok(open) if open.flags.contains(OFlag::O_TMPFILE) => open.redirect(call)?,
                open => open.and_then(|open| open.perform(call)),
            },
            PathCall::OpenHow { at, how, size } => {
                Open::from_openat2(call, at, how, size).and_then(|open| open.perform(call))
            }
            PathCall::Truncate { at, length } => truncate(call, at, length),
            PathCall::MakeNode { at, mode } => make_fifo_or_socket(call, at, mode),
            _ => return None,
        };
        Some(Answer::or_error(|| answer))
    }
}

/// None of these calls can be about a descriptor alone.
fn path_of(call: &Syscall, at: PathArgument) -> nix::Result<PathBuf> {
    at.read(call)?.ok_or(Errno::ENOENT)
}

impl Open {
    fn new(call: &Syscall, at: PathArgument, flags: c_int, mode: u64) -> nix::Result<Self> {
        let (path, at) = (path_of(call, at)?, at.opened_with(flags));
        Ok(Self {
            at,
            path,
            flags: OFlag::from_bits_retain(flags),
            mode,
            limits: ResolveFlag::empty(),
        })
    }

    fn from_openat2(call: &Syscall, at: PathArgument, how: u64, size: u64) -> nix::Result<Self> {
        match size as usize {
            ..OPEN_HOW_BYTES => return Err(Errno::EINVAL),
            4097.. => return Err(Errno::E2BIG),
            _ => {}
        }
        let how = call.bytes(how, size as usize)?;
        if how[OPEN_HOW_BYTES..].iter().any(|&byte| byte != 0) {
            return Err(Errno::E2BIG);
        }
        let [flags, mode, limits] = [0, 1, 2].map(|at| u64::from_ne_bytes(how.as_chunks().0[at]));
        let flags = c_int::try_from(flags).or(Err(Errno::EINVAL))?;
        if limits & libc::RESOLVE_CACHED != 0 {
            return Err(Errno::EAGAIN);
        }
        let limits = ResolveFlag::from_bits(limits).ok_or(Errno::EINVAL)?;
        Ok(Self { limits, ..Self::new(call, at, flags, mode)? })
    }

    /// glibc's `tmpfile` asks for `/tmp` whatever `TMPDIR` says. The file has no name, so it can as
    /// well be in the private folder. None leaves any other folder to Landlock.
    fn redirect(&self, call: &Syscall) -> Option<nix::Result<Answer>> {
        let is_granted = |tmp: OwnedFd| call.standing(&tmp).write;
        let is_wanted = self.path == Path::new("/tmp")
            && !call.resolve(self.at.start, &self.path, true).is_ok_and(is_granted);
        is_wanted.then(|| match self.refusal() {
            Some(refusal) => Ok(refusal),
            None => self.create(call, &call.jail().folders.temp.folder, ".".as_ref(), self.flags),
        })
    }

    /// What the filter refuses of `open`.
    fn refusal(&self) -> Option<Answer> {
        let creates = self.flags.contains(OFlag::O_CREAT) || self.flags.contains(OFlag::O_TMPFILE);
        if self.flags.contains(OFlag::O_ACCMODE) {
            return Some(NO_ACCESS);
        }
        (creates && self.mode & SET_ID != 0).then_some(Answer::Refuse(Errno::EPERM))
    }

    fn perform(&self, call: &Syscall) -> nix::Result<Answer> {
        if let Some(refusal) = self.refusal() {
            return Ok(refusal);
        }
        let must_be_new = self.flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let locate =
            || call.locate_within(self.at.start, &self.path, self.at.follows_link, self.limits);
        let mut found = locate()?;
        if let Found::Vacant { folder, name } = &found
            && self.flags & (OFlag::O_CREAT | OFlag::O_PATH) == OFlag::O_CREAT
        {
            match self.create(call, folder, name.as_ref(), self.flags | OFlag::O_EXCL) {
                // Another process has just made it.
                Err(Errno::EEXIST) => found = locate()?,
                created => return created,
            }
        }
        match found {
            Found::Vacant { .. } => Err(Errno::ENOENT),
            Found::Existing(_) if must_be_new => Err(Errno::EEXIST),
            Found::Existing(folder) if self.flags.contains(OFlag::O_TMPFILE) => {
                self.create(call, &folder, ".".as_ref(), self.flags)
            }
            Found::Existing(file) => self.reopen(call, &file),
        }
    }

    fn create(
        &self,
        call: &Syscall,
        folder: &OwnedFd,
        name: &Path,
        flags: OFlag,
    ) -> nix::Result<Answer> {
        if !call.standing(folder).write {
            return Ok(NO_ACCESS);
        }
        let mode = call.creation_mode(self.mode)?;
        let file = openat(folder, name, (flags - OFlag::O_PATH) | OFlag::O_CLOEXEC, mode)?;
        // The host's own umask has been applied too.
        let _ = fchmod(&file, mode);
        Ok(self.hand_over(file))
    }

    fn reopen(&self, call: &Syscall, file: &OwnedFd) -> nix::Result<Answer> {
        let stat = fstat(file)?;
        let kind = fd::file_type(&stat);
        // The kernel cannot install an `O_PATH` descriptor, so one for reading takes its place.
        let is_path_only = self.flags.contains(OFlag::O_PATH);
        let flags = if is_path_only { self.flags & OFlag::O_DIRECTORY } else { self.flags };
        if flags.contains(OFlag::O_DIRECTORY) && kind != SFlag::S_IFDIR {
            return Err(Errno::ENOTDIR);
        }
        if kind == SFlag::S_IFLNK && !is_path_only {
            return Err(Errno::ELOOP);
        }
        let standing = call.standing(file);
        let may_read = if kind == SFlag::S_IFDIR { standing.list } else { standing.read };
        let writes = flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC);
        let is_granted = may_read && (standing.write || !writes);
        if !is_granted && !is_path_only {
            return Ok(NO_ACCESS);
        }
        // Other files block, or depend on who opens them. This error makes a program try `openat`.
        let is_plain = matches!(kind, SFlag::S_IFREG | SFlag::S_IFDIR) && !is_in_proc(file)
            || kind == SFlag::S_IFCHR && major(stat.st_rdev) == MEMORY_DEVICES;
        if !is_plain || !is_granted {
            return Err(Errno::ENOSYS);
        }
        // Not blocking, in case another process has a lease on it.
        let own_flags = (flags - OFlag::O_CREAT - OFlag::O_NOFOLLOW) | OFlag::O_NONBLOCK;
        let opened = open(&fd::proc_path(file), own_flags | OFlag::O_CLOEXEC, Mode::empty())?;
        rustix::io::ioctl_fionbio(&opened, flags.contains(OFlag::O_NONBLOCK))
            .map_err(raw::errno)?;
        Ok(self.hand_over(opened))
    }

    fn hand_over(&self, fd: OwnedFd) -> Answer {
        Answer::Descriptor { fd, close_on_exec: self.flags.contains(OFlag::O_CLOEXEC) }
    }
}

fn truncate(call: &Syscall, at: PathArgument, length: i64) -> nix::Result<Answer> {
    let file = call.resolve(at.start, &path_of(call, at)?, at.follows_link)?;
    match fd::file_type(&fstat(&file)?) {
        SFlag::S_IFREG => {}
        SFlag::S_IFDIR => return Err(Errno::EISDIR),
        _ => return Err(Errno::EINVAL),
    }
    if !call.standing(&file).write || is_in_proc(&file) {
        return Ok(NO_ACCESS);
    }
    if call.caller()?.limit("Max file size")?.is_some_and(|limit| length > limit as i64) {
        return Err(Errno::EFBIG);
    }
    Ok(Answer::Return(ftruncate(fd::reopen(&file, OFlag::O_WRONLY)?, length)))
}

/// Only in the jail's own folders: anywhere else, it could block whoever reads the folder later.
fn make_fifo_or_socket(call: &Syscall, at: PathArgument, mode: u64) -> nix::Result<Answer> {
    let Found::Vacant { folder, name } =
        call.locate(at.start, &path_of(call, at)?, at.follows_link)?
    else {
        return Err(Errno::EEXIST);
    };
    if !call.standing(&folder).is_private {
        return Ok(NO_ACCESS);
    }
    if mode & SET_ID != 0 {
        return Ok(Answer::Refuse(Errno::EPERM));
    }
    let kind = SFlag::from_bits_truncate(mode as u32) & SFlag::S_IFMT;
    let mode = call.creation_mode(mode)?;
    mknodat(&folder, &*name, kind, mode, 0)?;
    // The host's own umask has been applied too.
    let _ = fchmodat(&folder, &*name, mode, FchmodatFlags::NoFollowSymlink);
    Ok(Answer::Return(Ok(())))
}
