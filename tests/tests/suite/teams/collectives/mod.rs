//! Collectives on one node.

mod groupby;
mod mpi;

use std::collections::BTreeSet;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::WasiCtx;
use lockgate::wasmtime_wasi::p2::bindings::Command;
use lockgate::{Interface, LockgateCtx, Policy, Team};
use lockgate_tests::{Dir, OwnData, guest_path};
use nix::sys::signal::Signal;

fn team(workers: u32, scenario: &str) -> String {
    Dir::new().lockgate(&format!("run -w {workers} @collectives {scenario}")).ok()
}

#[test]
fn each_collective_gives_the_right_result_at_any_size() {
    for workers in [1, 2, 5] {
        let ranks = (0..workers).map(|rank| format!("{rank}/{workers} on node 0"));
        let printed = team(workers, "each_kind 20001");
        assert_eq!(BTreeSet::from_iter(printed.lines().map(String::from)), ranks.collect());
    }
}

#[test]
fn all_workers_and_all_runs_get_the_same_bits() {
    let printed: String = (0..3).map(|_| team(5, "same_bits")).collect();
    assert_eq!((printed.lines().count(), BTreeSet::from_iter(printed.lines()).len()), (30, 2));
}

#[test]
fn a_shuffle_needs_none_of_the_hosts_memory() {
    Dir::new().lockgate("run -w 2 --max-shared 64KiB @collectives huge_shuffle").ok();
}

#[test]
fn workers_that_disagree_all_get_an_error() {
    assert_eq!(
        team(3, "disagreements"),
        "invalid-argument: workers disagree: rank 0 asks for the sum of 3 f32, but rank 2 asks for the sum of 4 f32\n"
    );
    team(2, "wrong_requests");
}

#[test]
fn a_worker_that_times_out_has_withdrawn() {
    team(2, "withdrawal");
}

#[test]
fn a_job_counter_hands_out_each_ticket_once() {
    team(3, "tickets");
}

#[test]
fn a_worker_that_leaves_releases_the_others() {
    let dir = Dir::new();
    let deserted = |flags: &str, way: &str| {
        dir.lockgate(&format!("run -w 2 {flags} @collectives deserter {way}"))
    };
    assert_eq!(deserted("", "bad-address").ends(134, "out of bounds").text(), "");
    assert_eq!(deserted("--keep-going", "exit").ends(3, "").text(), "broken: worker 1 failed\n");
    assert!(deserted("", "return").ok().starts_with("deadlock: worker 0 waits on group g"));
    let report = "deadlock: worker 0 waits on group g; worker 1 waits on group other\n";
    assert_eq!(deserted("", "other-group").ok(), report.repeat(2));
    deserted("--timeout 300ms", "sleep").ends(124, "timed out");
}

#[test]
fn a_signal_ends_workers_that_are_copying_one_anothers_memory() {
    let dir = Dir::new();
    let mut host = dir.start("run -w 3 @collectives until_stopped");
    host.paused();
    host.signal(Signal::SIGTERM);
    assert_eq!(host.wait(), 143);
}

#[test]
fn a_policy_limits_the_names_of_groups_and_counters() {
    let dir = Dir::new();
    for (names, code) in [(r#"["g", "tickets"]"#, 0), (r#"["g"]"#, 1), (r#"["tickets"]"#, 1)] {
        dir.file("p.toml", format!("version = 1\n[team]\nnames = {names}\n"));
        let ran = dir.lockgate("run --policy p.toml @collectives tickets");
        assert_eq!(ran.ends(code, "").stderr.contains("denied"), code == 1);
    }
}

#[test]
fn several_nodes_without_mpi_have_no_collectives() {
    let dir = Dir::new();
    dir.lockgate("run --node 1/2 @collectives tickets").ends(1, "unsupported: the job's 2 nodes");
    dir.lockgate("run --node 0/1 @collectives tickets").ok();
}

#[test]
fn guests_that_share_one_thread_can_use_collectives() {
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("collectives")).unwrap();
    let mut linker = Linker::new(&engine);
    lockgate::wasmtime_wasi::p2::add_to_linker_async(&mut linker).unwrap();
    lockgate::add_to_linker_async(&mut linker, Interface::ALL).unwrap();
    let both_succeed = |shared: u64| {
        let policy =
            Policy::builder().limits(move |limits| limits.shared = shared).build().unwrap();
        let team = Team::new(2);
        let worker = async |index: u32| {
            let ctx = LockgateCtx::builder(&policy).team(&team, index).build().unwrap();
            let wasi = WasiCtx::builder().args(&["collectives", "each_kind", "20001"]).build();
            let mut store = Store::new(&engine, OwnData(ctx, wasi, ResourceTable::new()));
            let command = Command::instantiate_async(&mut store, &component, &linker).await;
            command.unwrap().wasi_cli_run().call_run(&mut store).await.is_ok_and(|it| it.is_ok())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::join!(worker(0), worker(1)) })
    };
    assert_eq!(both_succeed(16 << 20), (true, true));
    assert_eq!(both_succeed(100_000), (false, false), "their results count against the quota");
}
