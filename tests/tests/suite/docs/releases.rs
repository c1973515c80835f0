//! The guests and files of each release still work.

use std::fs;

use lockgate_tests::{Dir, available, shared_data};

#[test]
fn the_first_release_still_runs_and_its_files_still_open() {
    let release = shared_data("releases/ffc826f");
    if !available("the released guests", release.is_dir()) {
        return;
    }
    let dir = Dir::new();
    dir.bash(&format!("cp -r --no-preserve=mode {}/. .", release.display())).ok();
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

    let log = dir.read("audit.jsonl");
    let added = log.strip_prefix(&old_log).expect("the old lines are untouched");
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
