//! CPU info on dumps of real machines, on trees written here, and on this machine.

use std::fs;

use lockgate::Machine;
use lockgate_tests::{Dir, available, installed};
use serde_json::{Value, json};

const CPU: &str = "sys/devices/system/cpu";

fn tree<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Dir {
    let dir = Dir::new();
    for (name, text) in files {
        dir.file(&name.replace("$CPU", CPU), text);
    }
    dir
}

fn describe(dir: &Dir) -> Value {
    dir.lockgate("cpu-info --json --sysroot .").json()
}

#[test]
fn dumps_of_real_machines_give_their_expected_values() {
    let dumps = lockgate_tests::shared_data("machines");
    if !available("the machine dumps", dumps.is_dir()) {
        return;
    }
    let paths = fs::read_dir(dumps).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension() == Some("json".as_ref())));
    assert!(paths.len() >= 42);
    let mut wrong = Vec::new();
    for path in paths {
        let dump: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let files = dump["files"].as_object().unwrap();
        let dir = tree(files.iter().map(|(name, text)| (&**name, text.as_str().unwrap())));
        let found = describe(&dir);
        for (key, expected) in dump["expect"].as_object().unwrap() {
            if found[key] != *expected {
                wrong.push(format!("{}: {key} is {}, not {expected}", path.display(), found[key]));
            }
        }
        assert!(dir.lockgate("cpu-info --sysroot .").ok().contains("Cluster 0:"));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn quotas_and_cpusets_narrow_parallelism() {
    let v2 = "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";
    let v1 = "31 1 0:27 /job /cg/my\\040cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n";
    let cases: [(_, _, &[_], u32); 8] = [
        (v2, "0::/a/b", &[("sys/fs/cgroup/a/b/cpu.max", "250000 100000\n")], 3),
        (
            v2,
            "0::/a/b",
            &[
                ("sys/fs/cgroup/a/b/cpu.max", "max 100000"),
                ("sys/fs/cgroup/a/cpu.max", "200000 100000"),
            ],
            2,
        ),
        (v2, "0::/a", &[("sys/fs/cgroup/a/cpu.max", "")], 8),
        (v2, "0::/a", &[("sys/fs/cgroup/a/cpu.max", "1000 100000")], 1),
        (v2, "0::/a", &[("sys/fs/cgroup/a/cpuset.cpus.effective", "2-5,90")], 4),
        (v2, "0::/a", &[("sys/fs/cgroup/a/cpuset.cpus.effective", "90")], 1),
        (
            v1,
            "4:cpu,cpuacct:/job/step",
            &[("cg/my cpu/cpu.cfs_quota_us", "500000"), ("cg/my cpu/cpu.cfs_period_us", "100000")],
            5,
        ),
        (
            v1,
            "4:cpu,cpuacct:/job",
            &[("cg/my cpu/cpu.cfs_quota_us", "-1"), ("cg/my cpu/cpu.cfs_period_us", "100000")],
            8,
        ),
    ];
    for (mounts, groups, files, parallelism) in cases {
        let base = [
            ("$CPU/online", "0-7\n"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", groups),
        ];
        let found = describe(&tree(base.into_iter().chain(files.iter().copied())));
        assert_eq!(
            (&found["parallelism"], &found["threads_hint"]),
            (&json!(parallelism), &json!(8)),
            "{files:?}"
        );
    }
}

#[test]
fn hybrid_x86_has_its_fast_cores_first() {
    let files = [
        ("$CPU/online", "0-5"),
        ("sys/devices/cpu_atom/cpus", "0-3"),
        ("sys/devices/cpu_core/cpus", "4-5"),
    ];
    assert_eq!(describe(&tree(files))["clusters"], json!([[4, 5], [0, 1, 2, 3]]));
    let low_power = [("$CPU/online", "0-7"), ("sys/devices/cpu_lowpower/cpus", "6-7")];
    let found = describe(&tree(files.into_iter().chain(low_power)));
    assert_eq!(found["clusters"], json!([[4, 5], [0, 1, 2, 3], [6, 7]]));
}

#[test]
fn recent_arm_parts_have_names_and_the_little_ones_come_last() {
    let parts = [0xd88, 0xd8a, 0xd8f, 0xd83, 0xd89, 0xd8b, 0xd8c, 0xd90];
    let dir = arm(&parts.map(|part| (0x41, part, 0)));
    let machine = Machine::from_sysroot(dir.path(""));
    let names = Vec::from_iter(machine.cpus.iter().filter_map(|cpu| cpu.model.as_deref()));
    let expected =
        "Cortex-A520AE C1-Nano Cortex-A320 Neoverse-V3AE Cortex-A720AE C1-Pro C1-Ultra C1-Premium";
    assert_eq!(names.join(" ").replace("Arm ", ""), expected);
    assert_eq!(describe(&dir)["clusters"], json!([[3], [4], [5], [6], [7], [0], [1], [2]]));
}

fn arm_clause((id, (implementer, part, variant)): (usize, &(u8, u16, u8))) -> String {
    format!(
        "processor\t: {id}\nFeatures\t: fp asimd\nCPU implementer\t: {implementer:#x}\nCPU architecture: 8\nCPU variant\t: {variant:#x}\nCPU part\t: {part:#x}\nCPU revision\t: 0\n\n"
    )
}

fn arm(cores: &[(u8, u16, u8)]) -> Dir {
    let clauses: String = cores.iter().enumerate().map(arm_clause).collect();
    tree([("proc/cpuinfo", &*(clauses + "Serial\t\t: 00c0ffee12345678\n"))])
}

#[test]
fn arm_targets_depend_on_implementer_part_and_variant() {
    let dir = arm(&[
        (0x41, 0xd03, 0),
        (0x41, 0xd05, 0),
        (0x41, 0xd05, 1),
        (0x41, 0xd0f, 0),
        (0x48, 0xd03, 0),
    ]);
    let machine = Machine::from_sysroot(dir.path(""));
    let targets = Vec::from_iter(machine.cpus.iter().map(|cpu| cpu.target));
    assert_eq!(targets, ["a53", "armv8", "a55-dot", "a55-dot", "armv8"]);
    let is_a55 =
        machine.cpus.iter().map(|cpu| cpu.model.as_ref().is_some_and(|name| name.contains("A55")));
    assert_eq!(Vec::from_iter(is_a55), [false, true, true, false, false]);
    assert!(!format!("{machine:?}{}", describe(&dir)).contains("c0ffee"));
}

#[test]
fn the_hint_is_the_least_common_part_and_what_is_not_stated_is_absent() {
    let cores =
        [vec![(0x41, 0xd05, 2); 4], vec![(0x41, 0xd41, 0); 3], vec![(0x41, 0xd44, 0)]].concat();
    let found = describe(&arm(&cores));
    assert_eq!((&found["threads_hint"], &found["clusters"][2]), (&json!(1), &json!([0, 1, 2, 3])));
    for key in ["l1d_bytes", "l2_bytes", "l3_bytes", "physical_cores", "packages", "numa_nodes"] {
        assert_eq!(found.get(key), None);
    }
    Dir::new().lockgate("cpu-info --sysroot nowhere").ends(2, "nowhere/proc/cpuinfo");
}

#[test]
fn arbitrary_bytes_cost_only_their_own_fields() {
    let names = [
        "proc/cpuinfo",
        "proc/self/cgroup",
        "proc/self/mountinfo",
        "sys/fs/cgroup/cpu.max",
        "sys/fs/cgroup/cpuset.cpus",
        "sys/devices/cpu_atom/cpus",
        "sys/devices/system/node/node3/cpumap",
        "$CPU/cpu0/topology/thread_siblings_list",
        "$CPU/cpu0/topology/physical_package_id",
        "$CPU/cpu1/cache/index0/size",
        "$CPU/cpu1/cache/index0/shared_cpu_map",
        "$CPU/cpu1/regs/identification/midr_el1",
        "$CPU/cpu1/cpu_capacity",
    ];
    let pieces = [
        "processor",
        "CPU part",
        "CPU implementer",
        ": ",
        "\n",
        "0x",
        "-",
        ",",
        "0",
        "41",
        "99999999999",
        " ",
        "K",
        "\0",
        "é",
        " - cgroup2 ",
    ];
    let dir = tree([
        ("$CPU/online", "0-2"),
        ("$CPU/cpu1/cache/index0/level", "1"),
        ("$CPU/cpu1/cache/index0/type", "Data"),
    ]);
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..1500 {
        let noise = (0..random.usize(0..30)).flat_map(|_| match random.u8(0..10) {
            0 => vec![random.u8(..)],
            _ => random.choice(pieces).unwrap().into(),
        });
        let noise: Vec<u8> = noise.collect();
        dir.file(&random.choice(names).unwrap().replace("$CPU", CPU), noise);
        let machine = Machine::from_sysroot(dir.path(""));
        assert_eq!((machine.cpus.len(), machine.clusters.concat().len()), (3, 3));
        assert!(
            (1..=3).contains(&machine.parallelism()) && (1..=3).contains(&machine.threads_hint())
        );
    }
}

#[test]
fn this_machine_is_as_lscpu_and_nproc_say() {
    if !installed(&["lscpu", "taskset"]) {
        return;
    }
    let dir = Dir::new();
    let found = dir.lockgate("cpu-info --json").json();
    let distinct =
        |column| dir.bash(&format!("lscpu -p={column} | grep -v '#' | sort -u | wc -l")).json();
    assert_eq!(found["logical_cpus"], distinct("CPU"));
    assert_eq!(found["physical_cores"], distinct("CORE,SOCKET"));
    if let Some(size) = found.get("l1d_bytes") {
        assert_eq!(*size, dir.bash("lscpu -B -C=NAME,ONE-SIZE | awk '/L1d/ { print $2 }'").json());
    }
    let last = Machine::detect().cpus.iter().rfind(|cpu| cpu.usable).unwrap().id;
    let nproc = dir.bash(&format!("env -u OMP_NUM_THREADS taskset -c {last} nproc")).ok();
    let seen = dir.bash(&format!("taskset -c {last} lockgate run --allow-cpu-info @cpus")).ok();
    for line in [
        format!("parallelism: {nproc}"),
        "threads-hint: 1\n".into(),
        format!("worker 0: cpu {last},"),
    ] {
        assert!(seen.contains(&line), "{seen}");
    }
}

#[test]
fn a_run_that_never_asks_reads_nothing() {
    if !installed(&["strace"]) {
        return;
    }
    let dir = Dir::new();
    let opens = |guest: &str| {
        dir.bash(&format!(
            "strace -f -o trace -e trace=%file lockgate run -w 2 --allow-cpu-info {guest}"
        ))
        .ok();
        ["/proc/cpuinfo", "/topology", "/cache/index"].map(|part| dir.read("trace").contains(part))
    };
    assert!(opens("@cpus")[0]);
    assert_eq!(opens("@plain hello"), [false; 3]);
}
