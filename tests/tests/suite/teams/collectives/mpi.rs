//! Jobs of several nodes, under the real `mpirun`.

use std::collections::BTreeSet;
use std::fs;

use lockgate_tests::{Dir, Ran, Running, available, installed};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Open MPI's transports.
const SHARED_MEMORY: &str = "self,vader";
const TCP: &str = "self,tcp";

fn has_mpi() -> bool {
    available("a build with MPI (make test MPI=1)", cfg!(feature = "mpi")) && installed(&["mpirun"])
}

/// Starts one node for each entry of `teams`, with that many workers.
fn start(dir: &Dir, transport: &str, teams: &[u32], line: &str) -> Running {
    let mut mpirun = dir.program("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    for (setting, value) in [
        ("pml", "ob1"),
        ("btl", transport),
        ("btl_tcp_if_include", "lo"),
        ("oob_tcp_if_include", "lo"),
        ("odls_base_sigkill_timeout", "0"),
    ] {
        mpirun.args(["--mca", setting, value]);
    }
    for (index, workers) in teams.iter().enumerate() {
        let node = dir.command(&format!("run --node mpi -w {workers} {line}"));
        mpirun.args((index > 0).then_some(":")).args(["-n", "1"]);
        mpirun.arg(node.get_program()).args(node.get_args());
    }
    Running::start(&mut mpirun)
}

fn job(teams: &[u32], line: &str) -> Ran {
    start(&Dir::new(), SHARED_MEMORY, teams, line).finish()
}

#[test]
fn collectives_span_unequal_nodes_on_each_transport() {
    if !has_mpi() {
        return;
    }
    let nodes = [0, 0, 1, 2, 2, 2].into_iter().enumerate();
    let ranks = BTreeSet::from_iter(nodes.map(|(rank, node)| format!("{rank}/6 on node {node}")));
    let mut sums = BTreeSet::new();
    for transport in [SHARED_MEMORY, TCP] {
        let run = |line: &str| start(&Dir::new(), transport, &[2, 1, 3], line).finish().ok();
        let printed = run("@collectives each_kind 100001");
        assert_eq!(BTreeSet::from_iter(printed.lines().map(String::from)), ranks);
        sums.extend(run("@collectives same_bits").lines().map(String::from));
        run("@collectives tickets");
    }
    assert_eq!(sums.len(), 2, "{sums:?}");
    job(&[1, 1], "--max-shared 64KiB @collectives huge_shuffle").ok();
}

#[test]
fn wordfreq_and_groupby_print_one_combined_result() {
    if !has_mpi() {
        return;
    }
    let (dir, expected) = super::groupby::table();
    let run = |line: &str| start(&dir, TCP, &[2, 2, 2], line).finish().ok();
    assert!(run("--allow-read . @groupby rows.csv") == expected);
    dir.bash("for n in {1..20}; do cat rows.csv; done > long; gzip -k rows.csv").ok();
    let count = "--allow-read . --allow-run 'gzip -dc' @wordfreq --top 0 long rows.csv.gz";
    assert!(run(count) == dir.lockgate(&format!("run {count}")).ok());
}

#[test]
fn generate_prints_the_same_text_once() {
    if !has_mpi() {
        return;
    }
    let (dir, line) =
        (crate::guests::generate::with_small_model(), "--allow-map m @generate --tokens 9 m abc");
    assert_eq!(
        start(&dir, TCP, &[1, 3], line).finish().ok(),
        dir.lockgate(&format!("run {line}")).ok()
    );
}

#[test]
fn nodes_that_disagree_all_get_an_error() {
    if !has_mpi() {
        return;
    }
    let between_nodes = job(&[2, 1], "@collectives disagreements").ok();
    assert!(between_nodes.contains("but node 1 asks for the sum of 4 f32"), "{between_nodes}");
    let within_one = job(&[1, 2], "@collectives disagreements").ok();
    assert!(within_one.contains("node 1: workers disagree: rank 1"), "{within_one}");
    let groups = job(&[1, 1], "@collectives deserter other-group").ok();
    assert_eq!(groups.matches("in group other").count(), 2, "{groups}");
}

#[test]
fn a_node_that_fails_ends_the_job_with_the_cause() {
    if !has_mpi() {
        return;
    }
    let deserted =
        |flags: &str, way: &str| job(&[2, 1], &format!("{flags} @collectives deserter {way}"));
    deserted("", "bad-address").ends(134, "out of bounds memory access").ends(134, "node 1");
    deserted("", "exit").ends(3, "node 1");
    deserted("--timeout 2s", "sleep").ends(124, "timed out");
    let late = deserted("", "late");
    assert!(late.ends(1, "node 0 timed out waiting").text().starts_with("timed-out: "));
    let report = "deadlock: node 1 has ended, so it can never join this collective\n";
    assert_eq!(deserted("", "return").ok(), report.repeat(2));
}

/// The processes that `mpirun` has started.
fn nodes_of(mpirun: &Running) -> Vec<Pid> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", mpirun.id())).unwrap();
    children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

#[test]
fn a_node_that_is_killed_or_frozen_in_a_transfer_hangs_nobody() {
    if !has_mpi() {
        return;
    }
    for (transport, flags, signal) in [
        (SHARED_MEMORY, "", Signal::SIGKILL),
        (TCP, "", Signal::SIGKILL),
        (TCP, "--timeout 5s", Signal::SIGSTOP),
    ] {
        let dir = Dir::new();
        dir.lockgate("run @collectives tickets").ok();
        let mut mpirun =
            start(&dir, transport, &[1, 1], &format!("{flags} @collectives until_stopped"));
        mpirun.paused();
        let nodes = nodes_of(&mpirun);
        kill(nodes[1], signal).unwrap();
        assert_ne!(mpirun.finish().code, 0);
        let is_gone = |node: &Pid| {
            fs::read_to_string(format!("/proc/{node}/stat")).map_or(true, |it| it.contains(") Z "))
        };
        lockgate_tests::eventually("all nodes have ended", || nodes.iter().all(is_gone));
    }
}

#[test]
fn no_grant_and_no_child_reaches_mpis_own_files() {
    if !has_mpi() {
        return;
    }
    let temporary = std::env::temp_dir().display().to_string();
    for grant in ["--allow-read /dev/shm", &format!("--allow-read {temporary}")] {
        job(&[1, 1], &format!("{grant} @collectives tickets")).ends(125, "reaches MPI's own files");
    }
    let dir = Dir::new();
    let beside = tempfile::tempdir_in("/dev/shm").unwrap();
    let grants = format!("--allow-write {} --allow-shell", beside.path().display());
    let printed = start(&dir, TCP, &[1, 1], &format!("{grants} @collectives child_descriptors"));
    assert_eq!(printed.finish().ok(), "none more\n".repeat(2));
}

#[test]
fn node_mpi_never_runs_as_part_of_a_job_that_it_cannot_join() {
    let dir = Dir::new();
    let line = "RANK=1 WORLD_SIZE=2 OMPI_MCA_ess_singleton_isolated=1 lockgate run --node mpi @teams shares";
    let cause = if cfg!(feature = "mpi") { "MPI sees only this one" } else { "built without MPI" };
    assert_eq!(dir.bash(line).ends(125, cause).text(), "");
}
