//! Learn a job, replay it, and catch each kind of update.

use lockgate_tests::{Dir, installed};

use super::{assert_caught, fill, learned, project, shell};
use crate::network::server::Server;

/// `guest` takes the arguments of the guest `job`.
fn prove_a_guest(guest: &str) {
    let (dir, checkout) = (project(), project());
    let [server, neighbour] = [(); 2].map(|()| Server::start(&dir, None));
    let [address, other] = [&server, &neighbour].map(|it| format!("127.0.0.1:{}", it.port));
    let job = format!(
        "{guest} read data/a.txt read missing mkdir out write out/result connect {address}"
    );
    let learn = |file: &str| {
        dir.lockgate(&format!("run --allow-write . --allow-net localhost --learn {file} {job}"))
            .ok()
    };
    let done = learn("p.toml");
    assert_eq!(done.lines().count(), 4, "{done}");
    assert_eq!(
        learned(&dir),
        format!(r#"read = ["data/a.txt"] write = ["out"] net = ["{address}"]"#)
    );
    learn("again.toml");
    assert_eq!(dir.read("again.toml"), dir.read("p.toml"));

    checkout.file("p.toml", dir.read("p.toml")).folder("out");
    let replay =
        |more: &str| checkout.lockgate(&format!("run --policy p.toml --fail-on-deny {job} {more}"));
    let clean = replay("");
    assert_eq!((clean.ok(), &*clean.stderr), (done.clone(), ""));
    for (update, request) in [
        ("read .env".into(), "read .env".into()),
        ("write elsewhere/x".into(), "write elsewhere/x".into()),
        (format!("connect {other}"), format!("net {other}")),
    ] as [(String, String); 3]
    {
        let ran = replay(&update);
        assert_caught(&ran, &request);
        assert_eq!(ran.text(), done, "the run goes on to its end");
    }
    assert_eq!(neighbour.connections(), 0);
}

#[test]
fn a_plain_guest() {
    prove_a_guest("@job");
}

#[test]
fn a_python_guest() {
    if !installed(&["componentize-py"]) {
        return;
    }
    let build = "lockgate wit wit; componentize-py -d wit -w lockgate:sys/command componentize job -o built.wasm";
    prove_a_guest(&crate::network::built_once("job.py", include_str!("job.py"), build));
}

fn repository(dir: Dir) -> Dir {
    let dir = fill(dir);
    let makefile = "out/sorted: data/a.txt\n\tmkdir -p out && sort $< > $@\n";
    dir.file("Makefile", makefile).file("build.sh", "");
    let commit = "git -c user.name=a -c user.email=a@a.test commit -qm first";
    dir.bash(&format!("export HOME=$PWD; git init -q; git add Makefile data; {commit}")).ok();
    dir
}

#[test]
fn a_shell_that_runs_git_and_make() {
    if !installed(&["git", "make"]) {
        return;
    }
    let views =
        ["auto", "off"].map(|view| Dir::for_each_user().into_iter().map(move |it| (view, it)));
    for (view, dir) in views.into_iter().flatten() {
        let dir = repository(dir);
        let [server, neighbour] = [(); 2].map(|()| Server::start(&dir, None));
        let script = format!("git log --format=%s; make -s; : </dev/tcp/127.0.0.1/{}", server.port);
        let clean = || dir.bash("rm -rf out").ok();
        for file in ["p.toml", "again.toml"] {
            clean();
            let grants = "--allow-write . --allow-shell --allow-net localhost";
            let flags = format!("--private-view {view} {grants} --learn {file}");
            assert_eq!(shell(&dir, &flags, &script).ok(), "first\n");
        }
        assert_eq!(dir.read("again.toml"), dir.read("p.toml"));
        let policy = learned(&dir);
        let paths = r#"read = [".git", "Makefile", "data/a.txt"] list = ["."] write = ["out"]"#;
        assert!(policy.starts_with(paths) && policy.contains(r#""make", "mkdir", "#), "{policy}");

        let replay = |more: &str| {
            clean();
            dir.folder("out");
            shell(
                &dir,
                "--policy p.toml --fail-on-deny",
                &format!("{script}; ({more}) 2>/dev/null; :"),
            )
        };
        let ran = replay(":");
        assert_eq!((&*ran.ok(), &*ran.stderr, &*dir.read("out/sorted")), ("first\n", "", "a\nb\n"));
        assert_caught(&replay("sort .env"), "read .env (by sort)");
        assert_caught(&replay("echo > elsewhere/x"), "write elsewhere/x (by bash)");
        assert_caught(&replay("uname"), "exec /usr/bin/uname (by bash)");
        let other = neighbour.port;
        assert_caught(
            &replay(&format!(": </dev/tcp/127.0.0.1/{other}")),
            &format!("net 127.0.0.1:{other}"),
        );
        assert_eq!(neighbour.connections(), 0);
    }
}

#[test]
fn only_an_untolerated_denial_fails_a_run() {
    let dir = project();
    dir.file("ci/p.toml", "version = 1\ntolerate = [['read', '../.env'], ['read', '../data'], ['write', '../elsewhere'], ['net', 'A.test.']]");
    let run = |flags: &str, job: &str| {
        dir.lockgate(&format!("run --policy ci/p.toml {flags} @job {job}"))
    };
    let harmless = "read .env list data write elsewhere/new read missing connect a.test:80";
    let ran = run("--fail-on-deny", harmless);
    assert_eq!((&*ran.ok(), &*ran.stderr), ("", ""), "still denied, and not printed");
    run("--explain", harmless).ends(0, "tolerated read .env");
    run("", "read data/a.txt").ends(0, "denied read data/a.txt");
    assert_caught(&run("--fail-on-deny", "read data/a.txt"), "read data/a.txt");
    assert_caught(&run("--fail-on-deny", "write .env"), "write .env");
    assert_caught(&dir.lockgate("run --fail-on-deny @probe cpu-info"), "cpu-info");
    dir.lockgate("run --fail-on-deny @plain exit 3").ends(3, "");
}
