//! Team objects, failure, and placement.

use std::collections::BTreeSet;
use std::fs;

use lockgate::Machine;
use lockgate_tests::{Dir, Running};

fn team(workers: u32, scenario: &str) -> String {
    Dir::new().lockgate(&format!("run -w {workers} @teams {scenario}")).ok()
}

#[test]
fn a_barrier_has_one_leader_a_round_and_exchanges_in_order() {
    team(2, "rounds 5000");
    team(5, "rounds 500");
    team(2, "reset");
}

#[test]
fn many_more_workers_than_cores_finish() {
    team(256, "rounds 3");
}

#[test]
fn readers_share_and_a_writer_is_alone() {
    team(2, "readers_and_writers");
}

#[test]
fn queued_readers_are_admitted_together() {
    team(6, "queued_readers");
}

#[test]
fn neither_readers_nor_writers_starve() {
    team(5, "no_starvation true");
    team(5, "no_starvation false");
}

#[test]
fn asking_for_the_other_mode_is_an_error() {
    Dir::new().lockgate("run @hostile lock_modes").ok();
}

#[test]
fn a_wait_group_waits_for_zero() {
    team(4, "wait_group");
}

#[test]
fn a_channel_delivers_each_message_once() {
    team(4, "channel");
}

#[test]
fn batches_of_any_size_keep_messages_whole_and_in_order() {
    let dir = Dir::new();
    dir.lockgate("run -w 2 @channels batches").ok();
    dir.lockgate("run @channels batch_edges").ok();
}

#[test]
fn a_worker_waits_on_several_channels_and_still_hears_of_a_deadlock() {
    let dir = Dir::new();
    dir.lockgate("run -w 5 @channels merge").ok();
    dir.lockgate("run @channels select_edges").ok();
    let in_vain = |code: i32| {
        let line = format!("run -w 2 --keep-going @channels select_in_vain {code}");
        dir.lockgate(&line).ends(code, "").text()
    };
    assert!(in_vain(0).starts_with("deadlock: worker 0 waits on channel a or 'b c'; "));
    assert_eq!(in_vain(3), "broken: worker 1 failed\n");
}

#[test]
fn a_timeout_that_races_loses_no_permit_and_no_message() {
    team(2, "racing_timeouts");
    team(4, "racing_timeouts");
}

#[test]
fn overflow_and_zero_parties_are_errors() {
    team(1, "bad_counts");
}

#[test]
fn a_worker_that_leaves_releases_the_others_with_the_right_error() {
    let dir = Dir::new();
    let others = |flags: &str, way: &str, code: i32| {
        dir.lockgate(&format!("run -w 3 {flags} @teams deserter {way}")).ends(code, "").text()
    };
    assert_eq!(others("", "stay", 0), "crossed\n".repeat(2));
    assert_eq!(others("", "trap", 134), "", "a failure ends the whole run");
    assert_eq!(others("", "exit", 3), "");
    assert_eq!(others("--keep-going", "trap", 134), "broken: worker 0 failed\n".repeat(2));
    assert_eq!(others("--keep-going", "exit", 3), "broken: worker 0 failed\n".repeat(2));
    let after_writer = others("--keep-going", "trap-writing", 134);
    assert_eq!(after_writer.matches("broken: worker 0 failed").count(), 2, "{after_writer}");
    let report = "deadlock: worker 1 waits on barrier everyone; worker 2 waits on barrier everyone; 1 of 3 workers had already ended\n";
    assert_eq!(others("", "return", 0), report.repeat(2));
}

#[test]
fn workers_never_mix_within_a_line() {
    let output = team(6, "chatter");
    assert_eq!(output.lines().count(), 600);
    assert!(output.lines().all(|line| line == line[..1].repeat(9000)));
}

#[test]
fn stdin_goes_to_worker_0() {
    let printed = Dir::new().start("run -w 2 @teams whose_stdin").input("text").finish().ok();
    assert_eq!(BTreeSet::from_iter(printed.lines()), ["0 \"text\"", "1 \"\""].into());
}

#[test]
fn auto_and_pin_follow_the_usable_cpus() {
    let (dir, machine) = (Dir::new(), Machine::detect());
    let workers = machine.parallelism() as usize;
    let mut host = dir.start("run -w auto --pin --allow-cpu-info @teams where_am_i");
    let mut reported = host.paused();
    let tasks = fs::read_dir(format!("/proc/{}/task", host.id())).unwrap().flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let pinned: BTreeSet<String> = statuses
        .filter(|status| status.starts_with("Name:\tworker-"))
        .map(|status| {
            status.split("Cpus_allowed_list:\t").nth(1).unwrap().lines().next().unwrap().into()
        })
        .collect();
    reported += &host.finish().ok();
    assert_eq!(pinned.len(), workers);
    assert_eq!(pinned, reported.lines().map(String::from).collect());

    let one = format!("taskset -c {} lockgate run -w auto @teams shares", pinned.first().unwrap());
    assert_eq!(dir.bash(&one).ok(), "0/1 0..100 [1, 2, 3, 4, 5]\n");
}

#[test]
fn a_node_learns_its_place_from_a_flag_or_a_launcher() {
    let dir = Dir::new();
    let printed = dir.lockgate("run -w 2 --node 1/2 @teams shares").ok();
    assert_eq!(
        BTreeSet::from_iter(printed.lines()),
        ["1/2 50..75 [3]", "1/2 75..100 [4, 5]"].into()
    );

    let launched = |variables: &[(&str, &str)]| {
        let mut command = dir.command("run --node auto @teams shares");
        let cache = ("XDG_CACHE_HOME", lockgate_tests::cache_home());
        Running::start(command.env_clear().envs([cache]).envs(variables.to_vec())).finish()
    };
    for (index, count) in [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("RANK", "WORLD_SIZE"),
    ] {
        assert_eq!(launched(&[(index, "3"), (count, "4")]).ok(), "3/4 75..100 [4, 5]\n");
        launched(&[(index, "4"), (count, "4")]).ends(125, index);
    }
    let nested = |rank, size, marker| {
        let mpirun = [("OMPI_COMM_WORLD_RANK", "1"), ("OMPI_COMM_WORLD_SIZE", "3")];
        launched(&[&mpirun[..], &[("RANK", rank), ("WORLD_SIZE", size), (marker, "x")]].concat())
    };
    assert_eq!(nested("3", "4", "TORCHELASTIC_RUN_ID").ok(), "3/4 75..100 [4, 5]\n");
    assert!(nested("1", "3", "OTHER").ok().starts_with("1/3"));
    for (size, marker) in [("1", "OTHER"), ("4", "OTHER"), ("1", "TORCHELASTIC_RUN_ID")] {
        nested("0", size, marker).ends(125, "but OMPI_COMM_WORLD_RANK says node 1 of 3");
    }
    launched(&[]).ends(125, "no launcher");
    let batch_script = launched(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")]);
    assert_eq!(batch_script.ends(125, "start it with srun").text(), "");
}

#[test]
fn copies_with_no_place_are_warned_of_and_a_failure_names_its_node() {
    let dir = Dir::new();
    let launched = |line: &str| dir.bash(&format!("PMI_RANK=1 PMI_SIZE=3 lockgate run {line}"));
    launched("@teams shares").ends(0, "3 copies").ends(0, "--node");
    assert_eq!(launched("--node 0/1 @teams shares").ends(0, "").stderr, "");
    launched("--node auto @teams deserter trap").ends(134, "node 1");
    launched("--node auto @teams deserter exit").ends(3, "node 1");
    launched("--node auto missing.wasm").ends(125, "node 1");
}
