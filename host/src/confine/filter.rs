//! The seccomp filter: what gets past Landlock.
//!
//! It is installed once, on the thread that starts children, since compiling it for each would add a
//! fifth or more to a spawn.

use std::hash::{BuildHasher, RandomState};

use nix::libc::*;

use super::kernel::{self, Listener};
use super::metadata;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// `mseal`. Later calls (`*xattrat`, `file_setattr`, whatever comes next) and x32's appear not to exist.
const LAST_REVIEWED: u32 = 462;
const SYS_STATMOUNT: c_long = 457;
const SYS_LISTMOUNT: c_long = 458;
const F_SET_RW_HINT: u32 = 1036;
const IOPRIO_WHO_PROCESS: u32 = 1;

/// Their arguments are in memory, where a filter cannot look. Programs fall back to older calls.
const ABSENT: &[c_long] =
    &[SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];

/// Landlock does not cover extended attributes. This error is the one that `cp` and `tar` expect.
#[rustfmt::skip]
const UNSUPPORTED: &[c_long] = &[
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
];

#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    // Watching or reaching files by other ways than a path.
    SYS_inotify_add_watch, SYS_fanotify_init, SYS_fanotify_mark, SYS_name_to_handle_at,
    SYS_open_by_handle_at, SYS_quotactl, SYS_quotactl_fd,
    // State that all of a user's processes share.
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
    SYS_add_key, SYS_request_key, SYS_keyctl,
    // Namespaces and mounts.
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree,
    SYS_move_mount, SYS_fsopen, SYS_fspick, SYS_mount_setattr, SYS_STATMOUNT, SYS_LISTMOUNT,
    // Kernel surface that ordinary work does not need. `PTRACE_TRACEME` would make the host a tracer.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog, SYS_ptrace,
];

/// Their first argument is a process, and 0 is the caller.
const ONLY_ON_SELF: &[c_long] = &[
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setattr,
    SYS_sched_setparam,
    SYS_sched_setscheduler,
];

/// These only ask, or change the descriptor itself. Others work through a read-only descriptor on the
/// file, or type into the terminal, behind it.
const IOCTLS: &[Ioctl] =
    &[TCGETS, TCGETS2, TIOCGWINSZ, TIOCGPGRP, TIOCOUTQ, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX];

/// `CLONE_PARENT` would give the host a child that it does not know of.
const FORBIDDEN_CLONE_FLAGS: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_PARENT;

/// Instructions that always end by returning a verdict.
type Block = Vec<sock_filter>;

pub(crate) struct Filter {
    program: Block,
    /// `setsid` takes no arguments, but is allowed only with this one. A new child uses it once, and
    /// `execve` then leaves it no way to learn it.
    pub setsid_key: u64,
}

impl Filter {
    pub fn new(network: bool) -> Self {
        let setsid_key = RandomState::new().hash_one(());
        let mut rules = file_rules();
        rules.extend(process_rules(setsid_key));
        rules.extend(socket_rules(network));
        let mut dispatch = Block::new();
        for (number, block) in rules {
            dispatch.push(jump(BPF_JEQ, number as u32, block.len()));
            dispatch.extend(block);
        }
        dispatch.extend(allow());
        let by_number = branch(NUMBER_AT, BPF_JGT, LAST_REVIEWED, deny(ENOSYS), dispatch);
        // A foreign ABI numbers its calls differently.
        let foreign = [load(ARCH_AT), sock_filter { jt: 1, ..jump(BPF_JEQ, AUDIT_ARCH, 0) }];
        Self { program: [&foreign[..], &deny(ENOSYS), &by_number].concat(), setsid_key }
    }

    pub fn install(&self) -> nix::Result<Listener> {
        kernel::install(&self.program)
    }
}

fn file_rules() -> Vec<(c_long, Block)> {
    let no_setuid = |mode: u32| if_any_bit(mode, S_ISUID | S_ISGID, deny(EPERM), allow());
    let creates = (O_CREAT | O_TMPFILE & !O_DIRECTORY) as u32;
    let open = |flags: u32| if_any_bit(flags, creates, no_setuid(flags + 1), allow());
    let ioctls: Vec<u32> = IOCTLS.iter().map(|&request| request as u32).collect();
    let mut rules = vec![
        (SYS_openat, open(2)),
        // A lease would block the host's own `open`.
        (SYS_fcntl, if_one_of(1, &[F_SETLEASE as u32, F_SET_RW_HINT], deny(EPERM), allow())),
        (SYS_ioctl, if_one_of(1, &ioctls, allow(), deny(ENOTTY))),
        (SYS_mknodat, no_setuid(2)),
    ];
    #[cfg(target_arch = "x86_64")]
    rules.extend([(SYS_open, open(1)), (SYS_creat, no_setuid(1)), (SYS_mknod, no_setuid(1))]);
    rules.extend(each(metadata::CALLS, notify()));
    rules.extend(each(UNSUPPORTED, deny(EOPNOTSUPP)));
    rules.extend(each(ABSENT, deny(ENOSYS)));
    rules.extend(each(FORBIDDEN, deny(EPERM)));
    rules
}

fn process_rules(setsid_key: u64) -> Vec<(c_long, Block)> {
    let only_if =
        |argument: u32, value: u32, then: Block| if_one_of(argument, &[value], then, deny(EPERM));
    let high_half_matches =
        branch(ARGUMENTS_AT + 4, BPF_JEQ, (setsid_key >> 32) as u32, allow(), deny(EPERM));
    let mut rules = vec![
        (SYS_clone, if_any_bit(0, FORBIDDEN_CLONE_FLAGS as u32, deny(EPERM), allow())),
        // A process that left its session would outlive the kill. New groups are allowed, but noted.
        (SYS_setsid, only_if(0, setsid_key as u32, high_half_matches)),
        (SYS_setpgid, notify()),
        (SYS_setpriority, only_if(0, PRIO_PROCESS as _, only_if(1, 0, allow()))),
        (SYS_ioprio_set, only_if(0, IOPRIO_WHO_PROCESS, only_if(1, 0, allow()))),
    ];
    rules.extend(each(ONLY_ON_SELF, only_if(0, 0, allow())));
    rules
}

fn socket_rules(network: bool) -> Vec<(c_long, Block)> {
    let socket = |families: &[u32], kinds: [c_int; 2]| {
        let with_flags = [0, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_CLOEXEC | SOCK_NONBLOCK];
        let kinds: Vec<u32> =
            kinds.iter().flat_map(|kind| with_flags.map(|flags| (kind | flags) as u32)).collect();
        if_one_of(0, families, if_one_of(1, &kinds, allow(), deny(EACCES)), deny(EACCES))
    };
    // One half of a datagram pair could still send to a named socket.
    let mut rules =
        vec![(SYS_socketpair, socket(&[AF_UNIX as u32], [SOCK_STREAM, SOCK_SEQPACKET]))];
    if network {
        rules.push((
            SYS_socket,
            socket(&[AF_INET as u32, AF_INET6 as u32], [SOCK_STREAM, SOCK_DGRAM]),
        ));
    } else {
        // The others keep a socket that was handed over as a stream from being pointed elsewhere.
        rules.extend(each(&[SYS_socket, SYS_connect, SYS_bind, SYS_listen], deny(EACCES)));
    }
    rules
}

fn each(numbers: &[c_long], block: Block) -> impl Iterator<Item = (c_long, Block)> {
    numbers.iter().map(move |&number| (number, block.clone()))
}

// Offsets into `seccomp_data`. Both architectures are little-endian, so an argument's low half is first.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

fn allow() -> Block {
    verdict(SECCOMP_RET_ALLOW)
}

fn deny(errno: c_int) -> Block {
    verdict(SECCOMP_RET_ERRNO | errno as u32)
}

fn notify() -> Block {
    verdict(SECCOMP_RET_USER_NOTIF)
}

fn verdict(action: u32) -> Block {
    vec![sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }]
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Goes on if the test holds, and otherwise skips that many instructions.
fn jump(test: u32, value: u32, skip: usize) -> sock_filter {
    let jf = u8::try_from(skip).expect("every block is short");
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: 0, jf, k: value }
}

fn branch(offset: u32, test: u32, value: u32, then: Block, otherwise: Block) -> Block {
    [vec![load(offset), jump(test, value, then.len())], then, otherwise].concat()
}

fn if_any_bit(argument: u32, bits: u32, then: Block, otherwise: Block) -> Block {
    branch(ARGUMENTS_AT + 8 * argument, BPF_JSET, bits, then, otherwise)
}

fn if_one_of(argument: u32, values: &[u32], then: Block, otherwise: Block) -> Block {
    let test = |rest: Block, &value: &u32| {
        branch(ARGUMENTS_AT + 8 * argument, BPF_JEQ, value, then.clone(), rest)
    };
    values.iter().rev().fold(otherwise, test)
}
