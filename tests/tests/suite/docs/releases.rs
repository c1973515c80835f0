//! The guests and files of each release still work.

use std::fs;

use lockgate_tests::{Dir, available, shared_data};

/// A copy of the files of the release with this commit, if they are there.
#[track_caller]
fn release(commit: &str) -> Option<Dir> {
    let (release, dir) = (shared_data("releases").join(commit), Dir::new());
    available("the released guests", release.is_dir()).then(|| {
        dir.bash(&format!("cp -r --no-preserve=mode {}/. .", release.display())).ok();
        dir
    })
}

fn assert_log_was_continued(dir: &Dir, old_log: &str) {
    let log = dir.read("audit.jsonl");
    let added = log.strip_prefix(old_log).expect("the old lines are untouched");
    let parse = |line: &str| serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap();
    for old in old_log
        .lines()
        .map(parse)
        .filter(|line| line["event"] == "child-end" || line["verdict"] == "allow")
    {
        let has_its_fields =
            |new: &serde_json::Map<_, _>| old.keys().all(|key| new.contains_key(key));
        assert!(
            added.lines().map(parse).any(|new| new["version"] == 1 && has_its_fields(&new)),
            "{old:?}"
        );
    }
}

#[test]
fn the_first_release_still_runs_and_its_files_still_open() {
    let Some(dir) = release("ffc826f") else { return };
    let old_log = dir.read("audit.jsonl");
    let run = |line: &str| {
        dir.lockgate(&format!("run --policy policy.toml --audit audit.jsonl {line}")).ok()
    };

    let counts = run("-w 2 wordfreq.wasm --top 2 data/a.txt data/b.txt.gz");
    assert_eq!(Vec::from_iter(counts.split_whitespace()), ["3", "be", "2", "to"]);
    assert_eq!(run("pipe.wasm -c 'echo released | tr a-z A-Z'"), "RELEASED\n");
    assert_eq!(
        run("slice.wasm data/a.txt 0 2").as_bytes(),
        &fs::read(dir.path("data/a.txt")).unwrap()[..2]
    );
    assert!(run("cpus.wasm").contains(std::env::consts::ARCH));
    let header = br#"{"t":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    dir.file(
        "data/t",
        [&(header.len() as u64).to_le_bytes()[..], header, &2.5f32.to_le_bytes()].concat(),
    );
    assert!(run("tensors.wasm data/t").contains("2.5"));
    assert!(dir.lockgate("check --policy policy.toml").ok().contains("8 passed, 0 failed"));

    assert_log_was_continued(&dir, &old_log);
}

#[test]
fn the_second_release_still_runs_and_its_files_still_open() {
    let Some(dir) = release("3d13086") else { return };
    let old_log = dir.read("audit.jsonl");
    let run = |line: &str| {
        dir.lockgate(&format!("run --policy policy.toml --audit audit.jsonl {line}")).ok()
    };

    assert_eq!(run("-w 2 together.wasm"), "13 [7, 7] 2\n");
    let groups = run("-w 2 groupby.wasm data/rows.csv");
    let mut groups = Vec::from_iter(groups.lines());
    groups.sort();
    assert_eq!(groups, ["a,3,1,2,3", "b,1,4,4,4"]);
    let counts = run("-w 2 --report new.json wordfreq.wasm --top 2 data/a.txt");
    assert_eq!(Vec::from_iter(counts.split_whitespace()), ["2", "be", "2", "to"]);
    assert_eq!(
        run(r#"--invoke 'lint("/in/a.txt")' linter.wasm"#),
        "ok([{line: 2, message: \"trailing whitespace\"}])\n"
    );
    assert_eq!(run("--fail-on-deny pipe.wasm -c 'cat data/secret.txt; echo $MODE'"), "kept\n");
    assert!(dir.lockgate("check --policy policy.toml").ok().contains("8 passed, 0 failed"));
    let learned = "run --policy learned.toml --fail-on-deny pipe.wasm -c 'wc -l data/a.txt'";
    assert_eq!(dir.lockgate(learned).ok(), "2 data/a.txt\n");
    assert_log_was_continued(&dir, &old_log);

    let report = |name| serde_json::from_str::<serde_json::Value>(&dir.read(name)).unwrap();
    let (old, new) = (report("report.json"), report("new.json"));
    assert_eq!(new["version"], 1);
    for (old, new) in [(&old, &new), (&old["workers"][0], &new["workers"][0])] {
        for (key, value) in old.as_object().unwrap() {
            let kind = std::mem::discriminant;
            assert_eq!(new.get(key).map(kind), Some(kind(value)), "{key}");
        }
    }
}
