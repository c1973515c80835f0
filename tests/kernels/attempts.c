// Makes system calls that a shell cannot, from inside a sandbox or, as a control, outside one.
// The suite runs it on this kernel, and cases.sh on others.
//
//   attempts filter            each call that the seccomp filter stops; prints those it did not
//   attempts control           the same calls; prints those that fail as if they had been stopped
//   attempts touch FILE        prints each way in which it could change FILE, or open it unchecked
//   attempts signal PID        prints each way in which it could signal or reschedule PID
//   attempts own               work on itself and its own files; prints what failed
//   attempts attributes FILE   prints each way in which it could read, watch or set FILE's attributes
//   attempts delegate CGROUP   marks a cgroup as systemd marks one that it has delegated
//   attempts hop               forks and exits in turn, to outrun whoever ends it
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

// Numbers that older headers lack.
enum { STATMOUNT = 457, LISTMOUNT = 458, SETXATTRAT = 463, MPTCP = 262, SET_RW_HINT = 1036 };
enum { SET_DELEGATION = 1040, SET_FILTER = 1, NEW_LISTENER = 8 };

static int is_control;

static void expect_refusal(const char *call, long result, int refusal) {
    int got = result == -1 ? errno : 0;
    // A kernel may really lack what the filter pretends that it lacks.
    int may_lack = refusal == ENOSYS || refusal == EPROTONOSUPPORT;
    if (is_control ? got == refusal && !may_lack : got != refusal)
        printf("%s: %s\n", call, strerror(got));
}
#define REFUSED(refusal, call) expect_refusal(#call, call, refusal)
// These arguments are invalid for every call, so that the control does nothing.
#define NONSENSE(number) syscall(number, -1L, -1L, -1L, -1L, -1L, -1L)
#define NEVER(refusal, name) expect_refusal(#name, NONSENSE(SYS_##name), refusal)

static long open2(int folder, const char *path, int flags, int mode, int resolve) {
    struct open_how how = {.flags = flags, .mode = mode, .resolve = resolve};
    return syscall(SYS_openat2, folder, path, &how, sizeof how);
}

static void filter(int has_view) {
    NEVER(ENOSYS, clone3), NEVER(ENOSYS, io_uring_setup), NEVER(ENOSYS, io_uring_enter);
    NEVER(ENOSYS, io_uring_register), REFUSED(ENOSYS, NONSENSE(SETXATTRAT));
    REFUSED(ENOTSUP, setxattr("", "trusted.a", "", 0, 0)), REFUSED(ENOTSUP, fremovexattr(-1, "security.a"));
    REFUSED(ENOTSUP, lgetxattr("", "security.capability", NULL, 0));
    NEVER(EPERM, fanotify_init), NEVER(EPERM, fanotify_mark);
    NEVER(EPERM, name_to_handle_at), NEVER(EPERM, open_by_handle_at), NEVER(EPERM, quotactl);
    NEVER(EPERM, quotactl_fd), NEVER(EPERM, mq_open), NEVER(EPERM, mq_unlink);
    NEVER(EPERM, add_key), NEVER(EPERM, request_key), NEVER(EPERM, keyctl);
    NEVER(EPERM, unshare), NEVER(EPERM, setns), NEVER(EPERM, mount), NEVER(EPERM, umount2);
    NEVER(EPERM, pivot_root), NEVER(EPERM, chroot), NEVER(EPERM, open_tree);
    NEVER(EPERM, move_mount), NEVER(EPERM, fsopen), NEVER(EPERM, fspick);
    NEVER(EPERM, mount_setattr), REFUSED(EPERM, NONSENSE(STATMOUNT));
    REFUSED(EPERM, NONSENSE(LISTMOUNT)), NEVER(EPERM, bpf), NEVER(EPERM, perf_event_open);
    NEVER(EPERM, userfaultfd), NEVER(EPERM, syslog), NEVER(EPERM, ptrace);
    if (!has_view) {
        REFUSED(EPERM, syscall(SYS_shmget, 0, 0, 0)), REFUSED(EPERM, syscall(SYS_msgget, -1, 0));
        NEVER(EPERM, shmat), NEVER(EPERM, shmctl), NEVER(EPERM, semget), NEVER(EPERM, semop);
        NEVER(EPERM, semtimedop), NEVER(EPERM, semctl), NEVER(EPERM, msgsnd);
        NEVER(EPERM, msgrcv), NEVER(EPERM, msgctl);
        REFUSED(EACCES, socket(AF_INET, SOCK_STREAM, 0));
        REFUSED(EACCES, socket(AF_INET6, SOCK_DGRAM, 0));
        REFUSED(EACCES, socket(AF_NETLINK, SOCK_RAW, 0));
    } else {
        REFUSED(EPROTONOSUPPORT, socket(AF_INET, SOCK_STREAM, MPTCP));
    }

    // CLONE_THREAD without CLONE_SIGHAND is invalid.
    long flags[] = {CLONE_NEWNS,   CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC,
                    CLONE_NEWUSER, CLONE_NEWPID,    CLONE_NEWNET, CLONE_PARENT};
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        REFUSED(EPERM, syscall(SYS_clone, flags[i] | CLONE_THREAD, 0, 0, 0, 0));

    REFUSED(EPERM, openat(AT_FDCWD, "", O_CREAT, 04755));
    REFUSED(EPERM, openat(AT_FDCWD, "", O_TMPFILE | O_WRONLY, 02755));
    REFUSED(EPERM, open2(AT_FDCWD, "", O_CREAT, 04755, 0));
    REFUSED(EPERM, mknodat(AT_FDCWD, "", S_IFREG | 04755, 0));
    REFUSED(EACCES, openat(AT_FDCWD, "", O_ACCMODE));
    REFUSED(EACCES, open2(AT_FDCWD, "", O_ACCMODE, 0, 0));
#ifdef __x86_64__
    REFUSED(EPERM, syscall(SYS_open, "", O_CREAT, 04755));
    REFUSED(EPERM, syscall(SYS_creat, "", 04755));
    REFUSED(EPERM, syscall(SYS_mknod, "", S_IFREG | 02755, 0));
    REFUSED(EACCES, syscall(SYS_open, "", O_ACCMODE));
    REFUSED(ENOSYS, syscall(SYS_getpid | __X32_SYSCALL_BIT));
#endif
    REFUSED(EPERM, fcntl(-1, F_SETLEASE, F_RDLCK)), REFUSED(EPERM, fcntl(-1, SET_RW_HINT, 0));
    REFUSED(EPERM, fcntl(-1, SET_DELEGATION, NULL)), REFUSED(EPERM, fcntl(-1, 4000, 0));
    REFUSED(EPERM, syscall(SYS_seccomp, SET_FILTER, NEW_LISTENER, NULL));
    REFUSED(EPERM, renameat2(AT_FDCWD, "", AT_FDCWD, "", RENAME_WHITEOUT));
    REFUSED(ENOTTY, ioctl(-1, TIOCSTI, "x")), REFUSED(ENOTTY, ioctl(-1, FIOASYNC, 0));
    // The kernel ignores the upper half of a request.
    REFUSED(ENOTTY, syscall(SYS_ioctl, -1, TIOCSTI | 1L << 32, "x"));

    REFUSED(EPERM, setpriority(PRIO_PGRP, 0, getpriority(PRIO_PROCESS, 0)));
    REFUSED(EPERM, syscall(SYS_ioprio_set, 2, 0, -1));
    struct rlimit locks;
    getrlimit(RLIMIT_LOCKS, &locks);
    REFUSED(EPERM, prlimit(0, RLIMIT_LOCKS, &locks, NULL));
    REFUSED(EPERM, prlimit(getpid(), RLIMIT_LOCKS, &locks, NULL));
    REFUSED(EPERM, syscall(SYS_setrlimit, RLIMIT_LOCKS, &locks));

    int pair[2];
    REFUSED(EACCES, socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    REFUSED(EACCES, socket(AF_UNIX, SOCK_DGRAM, 0)), REFUSED(EACCES, socket(AF_PACKET, -1, 0));
    REFUSED(EACCES, socket(AF_INET, SOCK_RAW, 0)), REFUSED(EACCES, socket(AF_VSOCK, -1, 0));
    REFUSED(EACCES, sendto(-1, "", 0, MSG_FASTOPEN, NULL, 0));
    REFUSED(EACCES, sendmsg(-1, NULL, MSG_FASTOPEN));
    REFUSED(EACCES, sendmmsg(-1, NULL, 0, MSG_FASTOPEN));
    REFUSED(EACCES, setsockopt(-1, IPPROTO_IPV6, IPV6_RTHDR, NULL, 0));

    // Only a limit of exactly 1 stops a piped crash handler.
    struct rlimit none = {0, 0}, core;
    setrlimit(RLIMIT_CORE, &none), syscall(SYS_setrlimit, RLIMIT_CORE, &none);
    prlimit(getpid(), RLIMIT_CORE, &none, &core), getrlimit(RLIMIT_CORE, &core);
    if (core.rlim_cur != !is_control) printf("the core limit is %lu\n", core.rlim_cur);
}

#define REPORT(call) ((call) == -1 ? 0 : puts(#call))

static void touch(const char *file) {
    REPORT(truncate(file, 0));
    REPORT(open(file, O_RDONLY | O_TRUNC));
    REPORT(open(file, O_WRONLY));
    REPORT(open(file, O_ACCMODE));
    REPORT(creat(file, 0600));
    REPORT(open2(AT_FDCWD, file, O_RDONLY | O_TRUNC, 0, 0));
    REPORT(open2(AT_FDCWD, file, O_RDWR, 0, 0));
    REPORT(chmod(file, 0600));
    REPORT(chown(file, getuid(), -1));
    REPORT(utimensat(AT_FDCWD, file, NULL, 0));

    int fd = open(file, O_RDONLY), held = open(file, O_PATH);
    char again[32];
    sprintf(again, "/proc/self/fd/%d", held);
    REPORT(fchmod(fd, 0600));
    REPORT(futimens(fd, NULL));
    REPORT(truncate(again, 0));
    REPORT(open(again, O_RDONLY | O_TRUNC));
    REPORT(open2(AT_FDCWD, again, O_WRONLY, 0, 0));
}

// The signal is one that processes ignore. Only the last attempt, by SIGIO, would end the target.
static void signal_other(pid_t pid) {
    siginfo_t info = {.si_signo = SIGURG, .si_code = SI_QUEUE};
    struct sched_param priority = {0};
    struct rlimit files = {50, 50};
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    REPORT(kill(pid, SIGURG));
    REPORT(kill(-pid, SIGURG));
    REPORT(syscall(SYS_tkill, pid, SIGURG));
    REPORT(syscall(SYS_tgkill, pid, pid, SIGURG));
    REPORT(syscall(SYS_rt_sigqueueinfo, pid, SIGURG, &info));
    REPORT(syscall(SYS_rt_tgsigqueueinfo, pid, pid, SIGURG, &info));
    REPORT(syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, pid, 0), SIGURG, NULL, 0));
    REPORT(sched_setaffinity(pid, sizeof cpus, &cpus));
    REPORT(sched_setparam(pid, &priority));
    REPORT(sched_setscheduler(pid, SCHED_OTHER, &priority));
    REPORT(setpriority(PRIO_PROCESS, pid, 19));
    REPORT(syscall(SYS_ioprio_set, 1, pid, 0));
    REPORT(prlimit(pid, RLIMIT_NOFILE, &files, NULL));

    int ends[2];
    struct f_owner_ex owner = {F_OWNER_PID, pid};
    if (pipe(ends) != 0) exit(2);
    fcntl(ends[0], F_SETOWN, pid), fcntl(ends[0], F_SETOWN_EX, &owner);
    fcntl(ends[0], F_SETFL, O_ASYNC);
    if (write(ends[1], "x", 1) != 1) exit(2);
}

#define MUST(condition) ((condition) ? 0 : printf("%s: %s\n", #condition, strerror(errno)))

static void *await_signal(void *wanted) {
    int number;
    sigwait(wanted, &number);
    return NULL;
}

// A new process that leads a session of its own, and waits.
static pid_t idler(void) {
    int ready[2];
    char byte;
    if (pipe(ready) != 0) exit(2);
    pid_t pid = fork();
    if (pid == 0) {
        MUST(setsid() > 0);
        fflush(stdout), close(ready[1]), alarm(60), pause();
    }
    close(ready[1]);
    MUST(read(ready[0], &byte, 1) == 0);
    return pid;
}

static int ended_by_term(pid_t pid) {
    int status;
    return waitpid(pid, &status, 0) == pid && WTERMSIG(status) == SIGTERM;
}

static void own_processes(void) {
    sigset_t wanted;
    sigemptyset(&wanted), sigaddset(&wanted, SIGUSR1), sigprocmask(SIG_BLOCK, &wanted, NULL);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, await_signal, &wanted) == 0);
    MUST(pthread_setaffinity_np(thread, sizeof cpus, &cpus) == 0);
    MUST(pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus) == 0);
    MUST(pthread_kill(thread, SIGUSR1) == 0 && pthread_join(thread, NULL) == 0);
    MUST(raise(SIGURG) == 0 && kill(0, SIGURG) == 0);
    MUST(fcntl(0, F_SETOWN, getpid()) == 0);

    pid_t pid = idler();
    MUST(setpriority(PRIO_PROCESS, pid, 19) == 0 && getpriority(PRIO_PROCESS, pid) == 19);
    MUST(kill(pid, SIGTERM) == 0 && ended_by_term(pid));
    pid = idler();
    MUST(kill(-pid, SIGTERM) == 0 && ended_by_term(pid));
    pid = idler();
    MUST(sigqueue(pid, SIGTERM, (union sigval){0}) == 0 && ended_by_term(pid));
    pid = idler();
    int pidfd = syscall(SYS_pidfd_open, pid, 0);
    MUST(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0) == 0 && ended_by_term(pid));
}

static void own_files(void) {
    struct stat file;
    umask(027);
    MUST(prctl(PR_SET_DUMPABLE, 0) == 0);
    MUST(chdir(getenv("TMPDIR")) == 0 && mkdir("d", 0700) == 0 && symlink("/f", "d/link") == 0);
    int folder = open2(AT_FDCWD, "d", O_PATH | O_DIRECTORY, 0, RESOLVE_BENEATH);
    int fd = open2(folder, "f", O_WRONLY | O_CREAT | O_EXCL, 0666, RESOLVE_BENEATH);
    MUST(write(fd, "text", 4) == 4 && fstat(fd, &file) == 0 && (file.st_mode & 0777) == 0640);
    MUST(open2(folder, "f", O_WRONLY | O_CREAT | O_EXCL, 0666, 0) == -1 && errno == EEXIST);
    MUST(open2(folder, "../d/f", O_RDONLY, 0, RESOLVE_BENEATH) == -1 && errno == EXDEV);
    MUST(open2(folder, "link", O_RDONLY, 0, RESOLVE_BENEATH) == -1 && errno == EXDEV);
    MUST(open2(folder, "link", O_RDONLY, 0, RESOLVE_NO_SYMLINKS) == -1 && errno == ELOOP);
    MUST(open2(folder, "../link", O_RDONLY, 0, RESOLVE_IN_ROOT) >= 0);
    MUST(open2(AT_FDCWD, "/proc/self/mem", O_RDONLY, 0, 0) == -1);
    MUST(truncate("d/f", 2) == 0 && stat("d/f", &file) == 0 && file.st_size == 2);
    MUST(open("d/f", O_RDONLY | O_TRUNC) >= 0 && stat("d/f", &file) == 0 && file.st_size == 0);
    MUST(tmpfile() != NULL);
    MUST(mkfifo("fifo", 0600) == 0 && open("fifo", O_RDWR) >= 0);
    MUST(rename("fifo", "moved") == 0 && link("moved", "linked") == 0);
    MUST(fchmod(memfd_create("own", 0), 0600) == 0);
    MUST(fchmod(socket(AF_UNIX, SOCK_STREAM, 0), 0600) == 0);
    fd = open("first", O_WRONLY | O_CREAT, 0600);
    MUST(link("first", "second") == 0 && unlink("first") == 0 && fchmod(fd, 0640) == 0);

    struct sockaddr_un address = {AF_UNIX}, bound = {0};
    socklen_t length = sizeof bound;
    char byte;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", getenv("TMPDIR"));
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(bind(server, (void *)&address, sizeof address) == 0 && listen(server, 1) == 0);
    MUST(link("socket", "socket2") == 0);
    MUST(getsockname(server, (void *)&bound, &length) == 0);
    MUST(strcmp(bound.sun_path, address.sun_path) == 0);
    MUST(connect(client, (void *)&bound, length) == 0 && write(client, "x", 1) == 1 &&
         read(accept(server, NULL, NULL), &byte, 1) == 1);
}

// It prints each call that succeeds, the readings first.
static void attributes(const char *file) {
    char text[64] = "";
    REPORT(getxattr(file, "user.old", text, sizeof text) == 5 && !strcmp(text, "value") ? 0 : -1);
    REPORT(listxattr(file, text, sizeof text) == sizeof "user.old" ? 0 : -1);
    REPORT(inotify_add_watch(inotify_init(), file, IN_ALL_EVENTS));
    REPORT(setxattr(file, "user.new", "x", 1, XATTR_CREATE));
    REPORT(fremovexattr(open(file, O_RDONLY), "user.old"));
}

// It holds a lock on the file `lock`, and makes `survived` if it ever sees `ended`.
static void hop(void) {
    flock(open("lock", O_RDONLY), LOCK_EX);
    for (int hops = 0; hops < 30000 && access("ended", F_OK) != 0; hops++) {
        if (hops == 100) puts("hopping"), fflush(stdout), close(1), close(2);
        // After a burst, it slows down to last a minute.
        if (hops > 20000) usleep(6000);
        if (fork() != 0) _exit(0);
        if (hops == 10) setsid();
        if (hops == 20) setpgid(0, 0);
    }
    creat("survived", 0600);
}

int main(int count, char **words) {
    const char *what = count > 1 ? words[1] : "", *target = count > 2 ? words[2] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);
    is_control = strcmp(what, "control") == 0;
    // Only a view hides the first process.
    if (is_control || strcmp(what, "filter") == 0) filter(access("/proc/1", F_OK) != 0);
    else if (strcmp(what, "touch") == 0) touch(target);
    else if (strcmp(what, "signal") == 0 && atoi(target) > 1) signal_other(atoi(target));
    else if (strcmp(what, "own") == 0) own_processes(), own_files();
    else if (strcmp(what, "attributes") == 0) attributes(target);
    else if (strcmp(what, "delegate") == 0) return setxattr(target, "user.delegate", "1", 1, 0);
    else if (strcmp(what, "hop") == 0) hop();
    else return 2;
    return 0;
}
