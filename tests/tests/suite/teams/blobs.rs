//! Sealed blobs.

use std::fs::File;
use std::io::{Read, Write};

use lockgate::{Policy, Run};
use lockgate_tests::{Dir, guest, pattern};

#[test]
fn workers_map_one_blob_and_none_can_change_it() {
    Dir::new().lockgate("run -w 3 @blobs share").ok();
}

#[test]
fn a_name_holds_one_blob_until_it_is_released() {
    Dir::new().lockgate("run @blobs lifecycle").ok();
}

#[test]
fn a_blob_is_charged_for_as_long_as_anything_keeps_it() {
    let dir = Dir::new();
    dir.lockgate("run --max-shared 3MiB @blobs quota").ok();
    dir.lockgate("run --max-shared 3MiB @blobs pinned_by_a_page").ok();
    dir.lockgate("run --max-shared 1MiB @blobs quota").ends(1, "raise --max-shared");
    dir.lockgate("run @blobs too_many").ok();
}

#[test]
fn those_who_wait_hear_of_a_draft_that_is_dropped() {
    let printed = Dir::new().lockgate("run -w 2 @blobs abandoned").ok();
    assert_eq!(printed, "broken: worker 0 left blob b unsealed\n");
}

#[test]
fn a_policy_limits_the_names_of_blobs() {
    let dir = Dir::new();
    for (names, code) in [(r#"["table", "step"]"#, 0), (r#"["step"]"#, 1)] {
        dir.file("p.toml", format!("version = 1\n[team]\nnames = {names}\n"));
        let ran = dir.lockgate("run -w 2 --policy p.toml @blobs share");
        assert_eq!(ran.ends(code, "").stderr.contains("denied"), code == 1);
    }
}

#[test]
fn a_child_reads_a_blob_and_cannot_write_it() {
    let line =
        "cat; { echo x >&0; echo x > /dev/stdin; truncate -s 0 /dev/stdin; } 2> /dev/null; :";
    let printed = Dir::new().lockgate(&format!("run --allow-shell @blobs as_stdin '{line}'")).ok();
    assert_eq!(printed, "one\ntwo\ntwo\n");
}

#[test]
fn native_code_writes_and_reads_blobs() {
    let run = Run::new(&guest("blobs"), &Policy::builder().build().unwrap()).args(["reverse"]);
    let member = run.native();
    let running = std::thread::spawn(|| run.run().unwrap());
    let mut question = member.create_blob("question").unwrap();
    question.write_all(&pattern(0, 100_000)).unwrap();
    question.seal().unwrap();
    let mut answer = Vec::new();
    let file = member.blob("answer", None).unwrap().reopen().unwrap();
    File::from(file).read_to_end(&mut answer).unwrap();
    assert!(answer.into_iter().rev().eq(pattern(0, 100_000)));
    assert!(running.join().unwrap().success());
}
