//! What a child with a full shell cannot do, as root and as an ordinary user. Each attempt has a
//! control in which the same line succeeds.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;

use lockgate_tests::{Dir, Ran, Running, installed};
use nix::libc;

const PYTHON: &str = "/usr/bin/python3";

fn shell(dir: &Dir, grants: &str, line: &str) -> Ran {
    let mut command = dir.command(&format!("run --allow-shell {grants} @pipe -c"));
    Running::start(command.arg(line).env("HOST_SECRET", "swordfish")).finish()
}

fn python(code: &str) -> String {
    format!("{PYTHON} -c {}", shell_words::quote(&format!("import os, socket; {code}")))
}

#[test]
fn an_ungranted_canary_cannot_be_touched() {
    let attempts = [
        "cat safe/canary",
        "ls safe",
        "echo x >> safe/canary",
        "truncate -s 0 safe/canary",
        "touch safe/new",
        "ln safe/canary out/hard",
        "ln -s ../safe/canary out/soft && cat out/soft",
        "chmod 777 safe/canary",
        "ln -s ../safe/canary out/soft && chmod 777 out/soft",
        "touch -c -d 2001-01-01 safe/canary",
        "chown $(id -u) safe/canary",
        "mv safe/canary out/moved",
        "rm safe/canary",
    ];
    for dir in Dir::for_each_user() {
        for attempt in attempts {
            dir.bash("rm -rf safe out; mkdir safe out; echo secret > safe/canary").ok();
            let state = || {
                let file = fs::metadata(dir.path("safe/canary")).unwrap();
                (file.mode(), file.mtime_nsec(), file.ctime_nsec(), file.nlink(), file.size())
            };
            let before = state();
            let ran = shell(&dir, "--allow-write out", attempt);
            assert!(!ran.ends(1, "failed: bash").text().contains("secret"));
            assert_eq!(state(), before, "{attempt}");
            dir.bash("rm -f out/*").ok();
            shell(&dir, "--allow-write out --allow-write safe", attempt).ok();
        }
    }
}

#[test]
fn a_read_grant_allows_no_change_even_through_a_descriptor() {
    if !installed(&[PYTHON]) {
        return;
    }
    let through = |call: &str| python(&format!("fd = os.open('data/a', os.O_RDONLY); {call}"));
    for dir in Dir::for_each_user() {
        dir.file("data/a", "text");
        for attempt in ["os.fchmod(fd, 0o600)", "os.utime(fd, (1, 1))", "os.truncate('data/a', 0)"]
        {
            shell(&dir, "--allow-read data", &through(attempt)).ends(1, "PermissionError");
            shell(&dir, "--allow-write data", &through(attempt)).ok();
        }
        let never =
            ["os.fchmod(fd, 0o4755)", "os.open('data/s', os.O_CREAT, 0o4755)", "os.setsid()"];
        for attempt in never.map(|call| format!("{}; exit", through(call))) {
            shell(&dir, "--allow-write data", &attempt).ends(1, "PermissionError");
            shell(&dir, "--unconfined-children", &attempt).ok();
        }
    }
}

#[test]
fn swapping_a_link_cannot_redirect_a_chmod() {
    let dir = Dir::new();
    dir.file("canary", "").file("out/own", "");
    let mode = |name| fs::metadata(dir.path(name)).unwrap().permissions().mode() & 0o777;
    let race = "cd out; while :; do ln -sfn own l; ln -sfn ../canary l; done &
        until [ ${served:-0} -gt 50 -a ${refused:-0} -gt 50 ]; do
            if chmod 707 l 2>/dev/null; then let ++served; else let ++refused; fi
        done";
    shell(&dir, "--allow-write out", race).ok();
    assert_eq!(mode("out/own"), 0o707);
    assert_ne!(mode("canary"), 0o707);
}

#[test]
fn the_host_and_a_bystander_are_out_of_reach() {
    for dir in Dir::for_each_user() {
        let mut bystander = Running::start(dir.program("sleep").arg("300"));
        let pid = bystander.id();
        assert!(!shell(&dir, "", "env").ok().contains("swordfish"));
        let environment = "grep -c swordfish /proc/$PPID/environ";
        shell(&dir, "--allow-read /proc", environment).ends(1, "Permission denied");
        for attempt in [
            environment.into(),
            "kill -0 $PPID".into(),
            format!("prlimit --pid {pid} --nofile=50"),
            format!("renice -n 5 -p {pid}"),
            format!("kill -TERM {pid}"),
        ] {
            shell(&dir, "", &attempt).ends(1, "failed: bash");
            shell(&dir, "--unconfined-children", &attempt).ok();
        }
        assert_eq!(bystander.wait(), -libc::SIGTERM);
    }
}

#[test]
fn listeners_cannot_be_reached() {
    if !installed(&[PYTHON]) {
        return;
    }
    for dir in Dir::for_each_user() {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (tcp_port, udp_port) =
            (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        let name = format!("lockgate-test-{tcp_port}");
        let _listeners = (
            UnixListener::bind(dir.path("stream")).unwrap(),
            UnixDatagram::bind(dir.path("datagram")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        );
        for socket in ["stream", "datagram"] {
            fs::set_permissions(dir.path(socket), PermissionsExt::from_mode(0o777)).unwrap();
        }
        let over_ip = [
            format!("socket.create_connection(('127.0.0.1', {tcp_port}))"),
            format!(
                "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"
            ),
        ];
        let local = [
            "socket.socket(socket.AF_UNIX).connect('stream')".into(),
            format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
            "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagram')".into(),
        ];
        for attempt in over_ip.iter().chain(&local) {
            shell(&dir, "--allow-write .", &python(attempt)).ends(1, "PermissionError");
            shell(&dir, "--unconfined-children", &python(attempt)).ok();
        }

        dir.file("net.toml", "version = 1\n[[run]]\nprogram = '/bin/bash'\nnetwork = true");
        let with_network = |attempt: &String| {
            let mut command =
                dir.command("run --policy net.toml --allow-write . @pipe /bin/bash -c");
            Running::start(command.arg(python(attempt))).finish()
        };
        over_ip.iter().for_each(|attempt| drop(with_network(attempt).ok()));
        local.iter().for_each(|attempt| _ = with_network(attempt).ends(1, "PermissionError"));
    }
}

#[test]
fn ordinary_work_succeeds_inside_a_write_grant() {
    if !installed(&[PYTHON, "/usr/bin/git"]) {
        return;
    }
    let work = [
        ("seq 3 | gzip > a.gz; zcat a.gz | tail -n1", "3"),
        ("seq 200000 | sort -rn -S 64K | sed -n 1p", "200000"),
        (
            "mkdir d; touch -d '2001-02-03 UTC' d/f; chmod 741 d/f; tar cf t.tar d; rm -r d; tar xf t.tar; stat -c '%a %Y' d/f",
            "741 981158400",
        ),
        ("cp -p d/f copy; stat -c '%a %Y' copy", "741 981158400"),
        ("git init -q repo; cd repo; touch new; git status --short", "?? new"),
        (
            "python3 -c 'import tempfile, shutil, subprocess; print(subprocess.getoutput(\"wc -c < \" + shutil.copy2(\"copy\", tempfile.mkdtemp())))'",
            "0",
        ),
        ("cd ..; chmod 600 out; chmod 755 out; stat -c %a out", "755"),
        (
            "python3 -c 'import os, tempfile; f = tempfile.TemporaryFile(); print(os.fchmod(f.fileno(), 0))'",
            "None",
        ),
        ("timeout 0.01 sleep 5 || echo $?", "124"),
    ];
    for dir in Dir::for_each_user() {
        dir.folder("out");
        for (line, printed) in work {
            let ran = shell(&dir, "--allow-write out", &format!("set -e; cd out; {line}"));
            assert_eq!((ran.ok().trim_end(), &*ran.stderr), (printed, ""), "{line}");
        }
    }
}

/// Makes this process, and all that it starts, see a kernel without Landlock.
#[expect(unsafe_code)]
fn hide_landlock() -> std::io::Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the kernel only reads the program.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

#[test]
#[expect(unsafe_code)]
fn spawning_is_refused_where_the_kernel_cannot_confine() {
    let dir = Dir::new();
    let without_landlock = |line: &str| {
        let mut command = dir.command(line);
        // SAFETY: `hide_landlock` only makes system calls.
        Running::start(unsafe { command.pre_exec(hide_landlock) }).finish()
    };
    without_landlock("run --allow-write . --allow-shell @pipe -c 'touch ran'")
        .ends(1, "unsupported: this kernel cannot confine children")
        .ends(1, "--unconfined-children");
    assert!(!dir.path("ran").exists());
    assert_eq!(without_landlock("check --json").json()["kernel"]["confines_children"], false);
    without_landlock("run --unconfined-children --allow-shell @pipe -c 'touch ran'").ok();
    assert!(dir.path("ran").exists());
}
