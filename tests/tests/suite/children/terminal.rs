//! `lockgate exec` on a real terminal.

use std::process::Child;

use lockgate_tests::{Dir, Pty, eventually, installed};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::site::Site;

fn start(site: &Site, words: &str, line: &str) -> (Pty, Child) {
    let pty = Pty::default();
    let host = pty.start(site.exec_command(words).arg(line));
    (pty, host)
}

/// An unconfined interactive shell, in which `$L` is the command.
fn users_shell(dir: &Dir) -> (Pty, Child) {
    let (pty, mut bash) = (Pty::default(), dir.program("bash"));
    bash.args(["--norc", "-i"])
        .env("L", dir.command("").get_program())
        .env("PS1", "user> ")
        .env("HISTFILE", "");
    let shell = pty.start(&mut bash);
    pty.expect("user> ");
    (pty, shell)
}

#[test]
fn a_shell_has_job_control_and_the_keys_are_only_input() {
    for site in Site::all().iter().flat_map(|site| [2, site.abi].map(|abi| site.at_abi(abi))) {
        let (pty, mut host) = start(&site, "--child-env PS1=ready: bash --norc", "-i");
        pty.expect("ready:");
        pty.press("sh -c 'echo A$((1+1)); exec sleep 300'\r");
        pty.expect("A2");
        pty.press("\x1a");
        pty.expect("Stopped");
        pty.press("kill %1; wait; sh -c 'echo B$((1+1)); exec sleep 300'\r");
        pty.expect("B2");
        pty.press("\x03");
        pty.expect("ready:");
        pty.press("exit $?\r");
        assert_eq!(host.wait().unwrap().code(), Some(130), "{site}");
        assert!(pty.echoes());
    }
}

#[test]
fn it_has_its_own_terminal_with_a_size_a_name_and_hidden_prompts() {
    let line = "tput cols; test -c $(tty) && echo named > $(tty); read -sp word: word < /dev/tty; echo ${#word} letters
        trap 'stty size; exit' WINCH; echo waiting; while :; do sleep 0.05; done";
    for site in Site::all() {
        let (pty, mut host) = start(&site, "bash -c", line);
        assert_eq!(pty.expect("word:"), "80\r\nnamed\r\n", "{site}");
        pty.press("plum\r");
        assert_eq!(pty.expect("waiting"), "4 letters\r\n", "{site}");
        pty.resize(30, 100);
        pty.expect("30 100");
        assert!(host.wait().unwrap().success());
    }
}

#[test]
fn it_reaches_neither_the_users_terminal_nor_another() {
    for site in Site::all().into_iter().filter(|site| site.user() == 0) {
        for (flags, reached) in [("", ""), ("--unconfined-children", "reached")] {
            let pty = Pty::default();
            let name = std::fs::read_link(format!(
                "/proc/self/fd/{}",
                std::os::fd::AsRawFd::as_raw_fd(&pty.device)
            ))
            .unwrap();
            let id = std::os::unix::fs::MetadataExt::dev(&name.metadata().unwrap());
            let line = format!(
                "[ $(stat -c %d {0}) = {id} ] && : > {0} && printf reached; echo END",
                name.display()
            );
            let mut command = site.exec_command(&format!("{flags} bash -c"));
            pty.start(command.arg(format!("exec 2>/dev/null; {line}"))).wait().unwrap();
            assert_eq!(pty.expect("END"), reached, "{site}");
        }
    }
}

#[test]
fn the_terminal_is_restored_and_flushed_however_the_run_ends() {
    let site = Site::all().pop().unwrap();
    for (flags, signals) in [
        ("--timeout 2s", &[][..]),
        ("", &[Signal::SIGTERM]),
        ("", &[Signal::SIGTERM, Signal::SIGINT]),
        ("", &[Signal::SIGKILL]),
    ] {
        let pty = Pty::default();
        // The terminal stays as it is when its session ends only if it is nobody's controlling one.
        let device = || pty.device.try_clone().unwrap();
        let mut command = site.exec_command(&format!(
            "{flags} bash -c 'trap \"\" TERM INT; stty raw; echo began; sleep 300'"
        ));
        let mut host = command.stdin(device()).stdout(device()).stderr(device()).spawn().unwrap();
        pty.expect("began");
        assert!(!pty.echoes());
        // Far more than the program's terminal takes, so that some is left in the user's.
        pty.press_while_it_fits(&"x".repeat(200_000));
        signals.iter().for_each(|&signal| kill(Pid::from_raw(host.id() as i32), signal).unwrap());
        host.wait().unwrap();
        eventually("it is restored", || pty.echoes());
        pty.press("\n");
        eventually("the line has arrived", || pty.unread() > 0);
        assert_eq!(pty.unread(), 1, "{signals:?}");
    }
}

#[test]
fn a_job_in_the_background_leaves_the_terminal_alone() {
    let dir = Dir::new();
    let (pty, mut shell) = users_shell(&dir);
    pty.press("$L exec bash -c 'echo A$((1+1)); read a; echo got $a.' &\r");
    pty.expect("A2");
    pty.press("echo B$((1+1)); fg\r");
    pty.expect("B2");
    pty.expect("got $a");
    eventually("it takes the terminal", || !pty.echoes());
    pty.press("keys\r");
    pty.expect("got keys.");
    pty.expect("user> ");
    pty.press("exit\r");
    assert!(shell.wait().unwrap().success());
}

#[test]
fn in_a_pipeline_lines_prompts_and_the_end_of_input_arrive() {
    let dir = Dir::new();
    let (pty, mut shell) = users_shell(&dir);
    pty.press("$L exec bash -c 'echo A$((1+1)) >&2; read a; read -sp B$((1+1)) b; echo $a $b; echo C$((1+1)) >&2; wc -l' | tr a-z A-Z\r");
    pty.expect("A2");
    pty.press("shown\r");
    assert_eq!(pty.expect("B2"), "\r\nshown\r\n");
    pty.press("hidden\r");
    assert!(!pty.expect("C2").contains("hidden"));
    pty.press("one\r\x04");
    pty.expect("1\r\n");
    pty.expect("user> ");
    pty.press("exit\r");
    assert!(shell.wait().unwrap().success());
}

#[test]
fn vi_and_less_work_also_with_a_terminal_that_only_the_user_has_a_description_of() {
    if !installed(&["/usr/bin/vi", "/usr/bin/less", "tic"]) {
        return;
    }
    for site in Site::all() {
        site.prepare("mkdir own; infocmp -x xterm | sed 's/^xterm|/private|/' | tic -xo own -; echo first > a");
        let pty = Pty::default();
        let mut command =
            site.exec_command("--allow-write a bash -c 'tput longname && vi -n a && less a'");
        let mut host = pty.start(command.env("TERM", "private").env("TERMINFO", site.path("own")));
        pty.expect("xterm terminal");
        pty.expect("first");
        pty.press("osecond\x1b:wq\r");
        pty.expect("(END)");
        pty.press("q");
        assert!(host.wait().unwrap().success());
        assert_eq!(site.read("a"), "first\nsecond\n", "{site}");
    }
}
