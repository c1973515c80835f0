//! What the filter does about the calls that get past Landlock.
//!
//! A call that needs the broker's judgement is refused here, and a handler then stands in for it.

use nix::errno::Errno;
use nix::libc::*;

use super::bpf::Action::{self, Allow, Ignore, Lack, Refuse};
use super::bpf::Test;
use crate::confine::sys::kernel::{ABI_WITH_SCOPES, ABI_WITH_TRUNCATE};

#[allow(non_upper_case_globals, reason = "named as the C library names the others")]
pub(crate) mod newer {
    pub const SYS_fchmodat2: super::c_long = 452;
    pub const SYS_statmount: super::c_long = 457;
    pub const SYS_listmount: super::c_long = 458;
}
use newer::{SYS_fchmodat2, SYS_listmount, SYS_statmount};

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
const F_SETOWN_EX: c_int = 15;
const F_GETOWN_EX: c_int = 16;
const F_DUPFD_QUERY: c_int = 1027;
const F_CREATED_QUERY: c_int = 1028;
const F_GET_RW_HINT: c_int = 1035;
pub(crate) const IOPRIO_WHO_PROCESS: c_int = 1;
/// The bits of a socket's type that are not flags.
const SOCKET_KIND: c_int = 0xf;
const FORBID: Action = Refuse(Errno::EPERM);
const NO_ACCESS: Action = Refuse(Errno::EACCES);

/// These only ask, or change the descriptor itself. Others work through a read-only descriptor on the
/// file, or type into the terminal, behind it.
const IOCTLS: &[Ioctl] =
    &[TCGETS, TCGETS2, TIOCGWINSZ, TIOCGPGRP, TIOCOUTQ, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX];
/// These only ask, or work only on the caller's controlling terminal.
const TERMINAL_IOCTLS: &[Ioctl] = &[TIOCGPTN, TIOCSPGRP, TIOCGSID, TIOCNOTTY];

/// These only ask, or change the descriptor, a pipe, a memfd or an advisory lock. Others, such as leases
/// and delegations, stall whoever else uses the file.
#[rustfmt::skip]
const FCNTLS: &[c_int] = &[
    F_DUPFD, F_DUPFD_CLOEXEC, F_DUPFD_QUERY, F_CREATED_QUERY, F_GETFD, F_SETFD, F_GETFL, F_SETFL,
    F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW,
    F_GETOWN, F_SETOWN, F_GETOWN_EX, F_SETOWN_EX, F_GETSIG, F_SETSIG, F_NOTIFY,
    F_GETPIPE_SZ, F_SETPIPE_SZ, F_GET_SEALS, F_ADD_SEALS, F_GETLEASE, F_GET_RW_HINT,
];

/// These ask a socket about its network's interfaces.
#[rustfmt::skip]
const INTERFACE_IOCTLS: &[c_ulong] = &[
    SIOCGIFCONF, SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFDSTADDR,
    SIOCGIFBRDADDR, SIOCGIFNETMASK, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFTXQLEN,
];

/// `CLONE_PARENT` would give the host a child that it does not know of.
const FORBIDDEN_CLONE_FLAGS: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_PARENT;

/// What the rules depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting {
    pub abi: u32,
    pub has_view: bool,
    pub network: Network,
    /// The rlimit that holds a family's mark.
    pub mark_resource: c_int,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Network {
    /// Unix sockets among the jail's own processes, and nothing else.
    None,
    /// Also TCP, to wherever a connector agrees to.
    Connector,
    /// Also anything within a network namespace of the jail's own.
    Own,
    /// Also any IP address.
    Open,
    /// Any IP address, with no broker in between, and so no Unix sockets.
    OpenUnbrokered,
}

impl Network {
    /// Whether the interfaces that a process sees are its own to use, and so may be listed.
    fn has_interfaces(self) -> bool {
        !matches!(self, Self::None | Self::Connector)
    }
}

pub(crate) struct Rule {
    pub number: c_long,
    pub name: &'static str,
    pub action: Action,
}

/// Adds one rule with that action for each call.
macro_rules! rule {
    ($rules:ident, $($call:ident),+ => $action:expr) => {
        for (number, name) in [$(($call, stringify!($call))),+] {
            $rules.push(Rule { number, name: &name["SYS_".len()..], action: $action });
        }
    };
}

pub(crate) fn all(setting: &Setting) -> Vec<Rule> {
    let mut rules = Vec::new();
    forbidden(&mut rules, setting);
    files(&mut rules, setting);
    descriptors(&mut rules, setting);
    processes(&mut rules, setting);
    sockets(&mut rules, setting.network);
    rules
}

fn only_if(test: Test, then: Action) -> Action {
    Action::when(test, then, FORBID)
}

fn unless(test: Test, refusal: Action) -> Action {
    Action::when(test, refusal, Allow)
}

fn forbidden(rules: &mut Vec<Rule>, setting: &Setting) {
    // Their arguments are in memory, where a filter cannot look. Programs fall back to older calls.
    rule!(rules, SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_io_uring_enter,
        SYS_io_uring_register => Lack(Errno::ENOSYS));
    // Landlock does not cover extended attributes. This is the error that `cp` and `tar` expect
    // for those that the broker does not serve.
    rule!(rules, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
        SYS_fremovexattr, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr,
        SYS_flistxattr => Lack(Errno::EOPNOTSUPP));
    // Watching or reaching files by other ways than a path.
    rule!(rules, SYS_inotify_add_watch, SYS_fanotify_init, SYS_fanotify_mark, SYS_name_to_handle_at,
        SYS_open_by_handle_at, SYS_quotactl, SYS_quotactl_fd => FORBID);
    // State that all of a user's processes share. A view has System V objects of its own.
    rule!(rules, SYS_mq_open, SYS_mq_unlink, SYS_add_key, SYS_request_key, SYS_keyctl => FORBID);
    if !setting.has_view {
        rule!(rules, SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
            SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl => FORBID);
    }
    // Namespaces and mounts.
    rule!(rules, SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot,
        SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fspick, SYS_mount_setattr, SYS_statmount,
        SYS_listmount => FORBID);
    // Kernel surface that ordinary work does not need. `PTRACE_TRACEME` would make the host a tracer.
    rule!(rules, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog, SYS_ptrace => FORBID);
    // Once the host's listener has closed, a listener of a child's own would answer in its place.
    let listens = || Test::any_bit(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int);
    rule!(rules, SYS_seccomp => unless(listens(), FORBID));
}

/// Opening for reading only, yet with `O_TRUNC`, which truncates.
pub(crate) fn truncates_unwritten(flags: usize) -> Test {
    Test::masked(flags, O_ACCMODE | O_TRUNC, &[O_RDONLY | O_TRUNC])
}

fn files(rules: &mut Vec<Rule>, setting: &Setting) {
    let sees_truncation = setting.abi >= ABI_WITH_TRUNCATE;
    let no_setuid = |mode: usize| unless(Test::any_bit(mode, (S_ISUID | S_ISGID) as c_int), FORBID);
    let open = |flags: usize| {
        let creates = Test::any_bit(flags, O_CREAT | O_TMPFILE & !O_DIRECTORY);
        let mut action = Action::when(creates, no_setuid(flags + 1), Allow);
        if !sees_truncation {
            action = Action::when(truncates_unwritten(flags), NO_ACCESS, action);
        }
        // Access mode 3 asks for neither reading nor writing, so Landlock checks nothing.
        Action::when(Test::masked(flags, O_ACCMODE, &[O_ACCMODE]), NO_ACCESS, action)
    };
    rule!(rules, SYS_openat => open(2));
    // It leaves a device behind, which Landlock does not see being made.
    rule!(rules, SYS_renameat2 => unless(Test::any_bit(4, RENAME_WHITEOUT as c_int), FORBID));
    rule!(rules, SYS_mknodat => no_setuid(2));
    // Landlock does not cover modes, owners and times.
    rule!(rules, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat
        => FORBID);
    #[cfg(target_arch = "x86_64")]
    {
        rule!(rules, SYS_open => open(1));
        rule!(rules, SYS_creat, SYS_mknod => no_setuid(1));
        rule!(rules, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat
            => FORBID);
    }
    if !sees_truncation {
        rule!(rules, SYS_truncate => NO_ACCESS);
    }
}

fn descriptors(rules: &mut Vec<Rule>, setting: &Setting) {
    let mut ioctls =
        Vec::from_iter(IOCTLS.iter().chain(TERMINAL_IOCTLS).map(|&request| request as c_int));
    if setting.network.has_interfaces() {
        ioctls.extend(INTERFACE_IOCTLS.iter().map(|&request| request as c_int));
    }
    rule!(rules, SYS_ioctl => Action::when(Test::one_of(1, &ioctls), Allow, Lack(Errno::ENOTTY)));

    let mut fcntl = only_if(Test::one_of(1, FCNTLS), Allow);
    if setting.abi < ABI_WITH_SCOPES {
        // A file signals its owner. On a terminal, `O_ASYNC` makes that the foreground job.
        let flags = unless(Test::any_bit(2, O_ASYNC), FORBID);
        fcntl = Action::when(Test::one_of(1, &[F_SETFL]), flags, fcntl);
        fcntl = Action::when(Test::one_of(1, &[F_SETOWN, F_SETOWN_EX]), FORBID, fcntl);
    }
    rule!(rules, SYS_fcntl => fcntl.clone());
}

fn processes(rules: &mut Vec<Rule>, setting: &Setting) {
    rule!(rules, SYS_clone => unless(Test::any_bit(0, FORBIDDEN_CLONE_FLAGS), FORBID));

    let on_self = |argument: usize| only_if(Test::one_of(argument, &[0]), Allow);
    rule!(rules, SYS_sched_setaffinity, SYS_sched_setattr, SYS_sched_setparam,
        SYS_sched_setscheduler => on_self(0));
    rule!(rules, SYS_setpriority => only_if(Test::one_of(0, &[PRIO_PROCESS as _]), on_self(1)));
    rule!(rules, SYS_ioprio_set => only_if(Test::one_of(0, &[IOPRIO_WHO_PROCESS]), on_self(1)));

    // Only a core limit of exactly 1 stops a piped crash handler. Programs that set it to 0 want no
    // dump either, and some give up if they cannot.
    let setting_limit = |resource: usize, for_core: Action| {
        let others = unless(Test::one_of(resource, &[setting.mark_resource]), FORBID);
        Action::when(Test::one_of(resource, &[RLIMIT_CORE as c_int]), for_core, others)
    };
    rule!(rules, SYS_setrlimit => setting_limit(0, Ignore));
    let for_core = Action::when_exactly(3, 0, Ignore, FORBID);
    let prlimit = Action::when_exactly(2, 0, Allow, setting_limit(1, for_core));
    rule!(rules, SYS_prlimit64 => only_if(Test::one_of(0, &[0]), prlimit.clone()));

    // The broker could not read the arguments of a process that is not dumpable, such as `ssh-agent`.
    // What that setting is for, the core limit and the ban on `ptrace` already do.
    let hiding = unless(Test::one_of(1, &[0]), Ignore);
    rule!(rules, SYS_prctl => Action::when(Test::one_of(0, &[PR_SET_DUMPABLE]), hiding.clone(), Allow));

    if setting.abi < ABI_WITH_SCOPES {
        // The caller's own process group holds only its family.
        rule!(rules, SYS_kill => on_self(0));
        rule!(rules, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
            SYS_pidfd_send_signal => FORBID);
    }
}

fn sockets(rules: &mut Vec<Rule>, network: Network) {
    let of_kind = |kinds: &[c_int], then: Action| {
        Action::when(Test::masked(1, SOCKET_KIND, kinds), then, NO_ACCESS)
    };
    let in_family = |families: &[c_int], then: Action, otherwise: Action| {
        Action::when(Test::one_of(0, families), then, otherwise)
    };
    // A Unix datagram carries its own address, so even one half of a pair could reach any socket.
    let pair = of_kind(&[SOCK_STREAM, SOCK_SEQPACKET], Allow);
    rule!(rules, SYS_socketpair => in_family(&[AF_UNIX], pair.clone(), NO_ACCESS));

    // Landlock's rules for TCP do not apply to MPTCP or SCTP.
    let protocols = [0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6];
    let plain = Action::when(Test::one_of(2, &protocols), Allow, Lack(Errno::EPROTONOSUPPORT));
    let ip = match network {
        Network::None => NO_ACCESS,
        Network::Connector => of_kind(&[SOCK_STREAM], plain),
        _ => of_kind(&[SOCK_STREAM, SOCK_DGRAM], plain),
    };
    let mut socket = in_family(&[AF_INET, AF_INET6], ip, NO_ACCESS);
    if network.has_interfaces() {
        // It lists the network's interfaces.
        let routes = Action::when(Test::one_of(2, &[NETLINK_ROUTE]), Allow, NO_ACCESS);
        socket = in_family(&[AF_NETLINK], routes, socket);
    }
    if network != Network::OpenUnbrokered {
        socket = in_family(&[AF_UNIX], of_kind(&[SOCK_STREAM, SOCK_SEQPACKET], Allow), socket);
        rule!(rules, SYS_connect, SYS_bind, SYS_listen => NO_ACCESS);
    }
    rule!(rules, SYS_socket => socket.clone());

    if !matches!(network, Network::Open | Network::OpenUnbrokered) {
        // `MSG_FASTOPEN` connects without `connect`, and a routing header sends packets elsewhere.
        let no_fast_open = |flags: usize| unless(Test::any_bit(flags, MSG_FASTOPEN), NO_ACCESS);
        rule!(rules, SYS_sendto, SYS_sendmmsg => no_fast_open(3));
        rule!(rules, SYS_sendmsg => no_fast_open(2));
        let routing = unless(Test::one_of(2, &[IPV6_RTHDR, IPV6_2292PKTOPTIONS]), NO_ACCESS);
        rule!(rules, SYS_setsockopt
            => Action::when(Test::one_of(1, &[IPPROTO_IPV6]), routing.clone(), Allow));
    }
}
