//! Ordinary programs, which must work as they do outside.

use std::fs::File;

use lockgate_tests::{Running, installed};

use crate::children::site::{PYTHON, Site};

/// Runs `line` in each site, and checks what it prints. Nothing may appear on stderr.
#[track_caller]
fn works(sites: &[Site], line: &str, printed: &str) {
    for site in sites {
        let ran = site.prepare("").shell("--allow-write . --allow-cpu-info", line);
        assert_eq!((ran.ok().trim_end(), &*ran.stderr), (printed, ""), "{site}");
    }
}

/// For a program that is slow to start.
fn one_view() -> Vec<Site> {
    Site::with_view().pop().into_iter().collect()
}

#[test]
fn what_was_built_runs_and_make_gathers_its_output() {
    if installed(&["/usr/bin/gcc", "/usr/bin/make"]) {
        let build = r#"echo 'int main() { return 7; }' > h.c
            printf 'all: a b\na b: h\n\t@./h || echo $$?\n' > Makefile; make -s -O -j2"#;
        works(&Site::all(), build, "7\n7");
    }
}

#[test]
fn git_commits_without_complaint() {
    if installed(&["/usr/bin/git"]) {
        let commit = "git init -q; touch a; git add a
            git -c user.name=a -c user.email=a@localhost commit -qm first; git log --format=%s";
        works(&Site::all(), commit, "first");
    }
}

#[test]
fn python_pools_and_loopback_servers() {
    let program = r#"
import multiprocessing, socket, ssl
print(multiprocessing.get_context("forkserver").Pool(1).map(abs, [-1]))
server = socket.create_server(("localhost", 0))
socket.create_connection(("localhost", server.getsockname()[1])).send(b"x")
print(server.accept()[0].recv(1), len(ssl.create_default_context().get_ca_certs()) > 0)"#;
    if installed(&[PYTHON]) {
        works(&Site::with_view(), &format!("{PYTHON} -c '{program}'"), "[1]\nb'x' True");
    }
}

#[test]
fn node_describes_the_machine_and_itself() {
    let facts =
        "os.cpus().length > 0, process.memoryUsage().rss > 0, Object.keys(os.networkInterfaces())";
    if installed(&["/usr/bin/node"]) {
        works(&one_view(), &format!("node -e 'console.log({facts})'"), "true true [ 'lo' ]");
    }
}

#[test]
fn a_child_can_open_its_own_streams_by_name() {
    for site in Site::at_every_abi().iter().filter(|site| [1, 6].contains(&site.abi)) {
        site.prepare("echo text > input");
        let line = "cat /dev/stdin > /dev/stdout; echo x > /dev/stdin || truncate -s0 /dev/stdin";
        let mut host = site.command("@pipe -c");
        let ran = host.arg(line).stdin(File::open(site.path("input")).unwrap()).output().unwrap();
        assert_eq!((&ran.stdout[..], &*site.read("input")), (&b"text\n"[..], "text\n"), "{site}");
    }
}

#[test]
fn a_program_is_started_under_its_own_name() {
    let source = "#include <stdio.h>\n#include <sys/auxv.h>\nint main() { puts((char *)getauxval(AT_EXECFN)); }";
    if !installed(&["gcc"]) {
        return;
    }
    for site in Site::all() {
        site.prepare(&format!("gcc -x c -o multi - <<< '{source}'; ln -s multi tool"));
        let ran = Running::start(&mut site.command("--allow-run ./tool @pipe ./tool")).finish();
        assert!(ran.ok().ends_with("/tool\n"), "{site}: {}", ran.text());
    }
}

#[test]
fn a_toolchain_elsewhere_is_reached_with_exec_and_child_env() {
    for site in Site::all() {
        site.prepare(
            "mkdir bin; printf '#!/bin/sh\\necho $HOST_SECRET' > bin/tool; chmod +x bin/tool",
        );
        let variables =
            format!("--child-env PATH={} --child-env HOST_SECRET", site.path("bin").display());
        assert_eq!(
            site.shell(&format!("--allow-exec bin {variables}"), "tool").ok(),
            "swordfish\n"
        );
        site.shell(&variables, "tool").ends(1, "failed: bash");
    }
}
