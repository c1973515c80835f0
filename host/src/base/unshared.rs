//! Pipes and sockets that a forked process does not keep open.
//!
//! Their far ends wait for them to close, and `O_CLOEXEC` does nothing for a fork that runs on. They are
//! known by their inodes, which also covers every duplicate, and the ends that callers hold.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, Once};

use nix::libc;
use rustix::fs::{Mode, OFlags, RawDir, fstat, open};
use rustix::process::{Resource, getrlimit};

use super::lock::lock;

type Inode = (u64, u64);

/// A fork holds the lock, so it never comes between the making of a descriptor and its entry here.
static INODES: Mutex<BTreeSet<Inode>> = Mutex::new(BTreeSet::new());

thread_local! {
    static HELD_FOR_FORK: RefCell<Option<MutexGuard<'static, BTreeSet<Inode>>>> = const { RefCell::new(None) };
}

/// While this lives, a forked process gets `/dev/null` in place of both ends of a pipe or socket.
pub(crate) struct Unshared([Inode; 2]);

pub(crate) fn pipe() -> io::Result<(PipeReader, PipeWriter, Unshared)> {
    register(io::pipe)
}

pub(crate) fn socket_pair() -> io::Result<(UnixStream, UnixStream, Unshared)> {
    register(UnixStream::pair)
}

fn register<A: AsFd, B: AsFd>(make: fn() -> io::Result<(A, B)>) -> io::Result<(A, B, Unshared)> {
    static HANDLERS: Once = Once::new();
    #[expect(unsafe_code)]
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler only makes system calls and unlocks a futex, which is safe after a fork.
        _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
    });
    let mut all = lock(&INODES);
    let (first, second) = make()?;
    let inodes = [inode_of(&first)?, inode_of(&second)?];
    all.extend(inodes);
    Ok((first, second, Unshared(inodes)))
}

impl Drop for Unshared {
    fn drop(&mut self) {
        let mut all = lock(&INODES);
        self.0.iter().for_each(|inode| _ = all.remove(inode));
    }
}

fn inode_of(fd: impl AsFd) -> rustix::io::Result<Inode> {
    fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))
}

extern "C" fn before_fork() {
    // A thread that is exiting has no place for the lock, so its fork keeps the descriptors.
    let _ = HELD_FOR_FORK.try_with(|held| held.replace(Some(lock(&INODES))));
}

extern "C" fn in_parent() {
    let _ = HELD_FOR_FORK.try_with(RefCell::take);
}

extern "C" fn in_child() {
    let Ok(Some(inodes)) = HELD_FOR_FORK.try_with(RefCell::take) else { return };
    if inodes.is_empty() {
        return;
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(folder) = open(c"/proc/self/fd", flags, Mode::empty()) else {
        // Most likely every number is in use.
        let count = getrlimit(Resource::Nofile).current.unwrap_or(0).min(1 << 20);
        return (0..count as RawFd).for_each(|number| give_up(number, &inodes));
    };
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|it| it.parse().ok()) {
            give_up(number, &inodes);
        }
    }
}

/// The number stays in use, since the value that owns it will close it one day.
#[expect(unsafe_code)]
fn give_up(number: RawFd, inodes: &BTreeSet<Inode>) {
    // SAFETY: this process has one thread, and a number that is not open only makes the calls fail.
    let fd = unsafe { BorrowedFd::borrow_raw(number) };
    // One that survives `exec` was put there on purpose, such as a pipe that has been made stdout.
    let is_private = rustix::io::fcntl_getfd(fd).is_ok_and(|flags| !flags.is_empty());
    if !is_private || !inode_of(fd).is_ok_and(|inode| inodes.contains(&inode)) {
        return;
    }
    // SAFETY: nothing can use the number before it is open again. Closing it first makes room for that.
    unsafe { libc::close(number) };
    let Ok(null) = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) else {
        return;
    };
    if null.as_raw_fd() == number {
        std::mem::forget(null);
    } else {
        // SAFETY: `number` is free, and goes back to its owner.
        unsafe { libc::dup3(null.as_raw_fd(), number, libc::O_CLOEXEC) };
    }
}
