//! Guests that take all they can. The host survives, and the same guest then runs within its limit.

use lockgate::{Outcome, Output, Policy, PolicyBuilder, Run, RunRule};
use lockgate_tests::{Dir, guest, pattern};

/// Runs `line` with the count `too_many` in place of `N`, and then with `enough`, in this process.
#[track_caller]
fn limited(policy: PolicyBuilder, line: &str, [enough, too_many]: [u32; 2], says: &str) {
    let (policy, (name, args)) =
        (policy.name_flags_in_errors().build().unwrap(), line.split_once(' ').unwrap());
    let run = |count: u32| {
        let (args, stderr) = (args.replace('N', &count.to_string()), Output::capture(1 << 20));
        let report = Run::new(&guest(name), &policy).args(args.split(' ')).stderr(&stderr).run();
        (report.unwrap().outcome, String::from_utf8(stderr.take()).unwrap())
    };
    let (outcome, stderr) = run(too_many);
    assert!(
        !outcome.success() && format!("{outcome} {stderr}").contains(says),
        "{outcome}: {stderr}"
    );
    assert_eq!(run(enough), (Outcome::Exited(0), String::new()));
}

#[test]
fn memory() {
    let policy = Policy::builder().limits(|limits| limits.memory = 64 << 20);
    limited(policy, "plain hoard N", [60, 64], "--max-memory");
}

#[test]
fn sizes_that_a_guest_chooses_in_wasi_and_in_arguments() {
    let small = || Policy::builder().limits(|limits| limits.memory = 16 << 20);
    for (what, kibibytes, says) in [
        ("random", [4000, 60_000], "random bytes, and may have 16.0 MiB at once"),
        ("insecure", [4000, 60_000], "random bytes, and may have 16.0 MiB at once"),
        ("zeroes", [256, 1 << 20], "more zeroes than"),
        ("write", [256, 4000], "than check-write allowed"),
        ("poll", [100, 6000], "in one call than --max-memory"),
        ("aliases", [100, 100_000], "in one call than --max-memory"),
    ] {
        limited(small(), &format!("hostile oversize {what} N"), kibibytes, says);
    }
}

#[test]
fn handles() {
    limited(Policy::builder(), "hostile hold_handles N", [4096, 4097], "--max-handles");
    limited(Policy::builder(), "hostile hoard_errors N", [5000, 10_000], "too many error handles");
    let dir = Dir::new();
    let policy =
        Policy::builder().dir(dir.file("a", "").path(""), ".").limits(|it| it.handles = 100);
    limited(policy, "plain hold_files a N", [50, 200], "--max-handles");
}

#[test]
fn children() {
    let policy = Policy::builder().run(RunRule::new("cat")).limits(|limits| limits.children = 5);
    limited(policy, "pipes child_limit N", [5, 6], "--max-children");
}

#[test]
fn queues_and_names() {
    let small = || Policy::builder().limits(|limits| limits.shared = 1 << 20);
    limited(small(), "teams fill_queue N 1000", [900, 1100], "--max-shared");
    limited(small(), "teams fill_queue N 0", [10_000, u32::MAX], "--max-shared");
    limited(Policy::builder(), "hostile name_objects N", [16_384, 16_385], "at most 16384 objects");
}

#[test]
fn pipelines_and_captured_output() {
    Dir::new().lockgate("run --allow-run cat --allow-shell @hostile pipelines").ok();
}

#[test]
fn mappings_give_way_to_reads() {
    let dir = Dir::new();
    dir.file("data", pattern(0, 1 << 16));
    let holding = |count: u32| {
        dir.lockgate(&format!("run -v --allow-map data @loads many_mappings data {count}"))
    };
    holding(1024).ends(0, &format!("{} bytes mapped, 0 bytes read", 1024 << 16));
    holding(1100).ends(0, &format!("{} bytes mapped, {} bytes read", 1024 << 16, 76 << 16));
}

#[test]
fn denials_do_not_flood_the_terminal() {
    let attempts =
        Vec::from_iter((0..500).map(|number| format!("try load {number}"))).join(" then ");
    let ran = Dir::new().lockgate(&format!("run @probe {attempts}"));
    assert_eq!(ran.ends(0, "further denials are not shown").stderr.lines().count(), 101);
}
