//! Streams, pipelines and their statuses.

use std::fs;

use lockgate_tests::{Dir, installed, pattern};

fn scenario(name: &str) {
    let grants = "--allow-shell --allow-run cat --allow-run false --allow-run yes --allow-run head --allow-run printf";
    Dir::new().lockgate(&format!("run {grants} @pipes {name}")).ok();
}

#[test]
fn bytes_flow_both_ways_at_once_in_bounded_memory() {
    let dir = Dir::new();
    let mut host = dir.start("run --allow-run cat @pipes duplex");
    host.paused();
    host.take_peak_memory();
    let idle = host.take_peak_memory();
    host.resume();
    host.paused();
    let busy = host.take_peak_memory();
    assert!(busy < idle + (16 << 20), "grew from {idle} to {busy}");
    host.finish().ok();
}

#[test]
fn the_pipe_example_streams_and_names_a_failed_stage() {
    let (dir, bytes) = (Dir::new(), pattern(0, 8 << 20));
    let ran = dir.start("run --allow-run gzip @pipe gzip -1 | gzip -d").input(&bytes).finish();
    assert!(ran.ends(0, "").stdout == bytes);
    dir.lockgate("run --allow-run false --allow-run cat @pipe false | cat")
        .ends(1, "failed: false (code 1) | cat (code 0)");
    dir.lockgate("run --allow-shell @pipe -c 'false | cat'").ends(1, "code 1");
    assert_eq!(dir.lockgate("run --allow-shell @pipe -c 'yes | head -n1'").ok(), "y\n");
    let killed = dir.lockgate("run --allow-shell @pipe -c 'printf half; kill -9 $$'");
    assert_eq!(killed.ends(1, "signal 9").text(), "half");
    dir.lockgate("run @pipe cat |").ends(1, "usage");
}

#[test]
fn sigpipe_in_a_shell_line_hides_no_failure() {
    for (line, code) in [
        ("cd . && yes | head -n1", 0),
        ("(exit 3) | yes | head -n1", 3),
        ("yes | head -n1 && echo skipped", 141),
        ("set -e; yes | head -n1; echo skipped", 141),
        ("true | true; exit 141", 141),
        ("yes | head -n1; exit 141", 141),
        ("yes | head -n1; exit 4", 4),
        ("yes | head -n1; exit", 141),
        ("yes | awk \"NR && 1 { exit }\"", 0),
        ("yes | head -n1 \"-\" && echo \"skipped\"", 141),
    ] {
        let ran = Dir::new().lockgate(&format!("run --allow-shell @pipe -c '{line}'"));
        if code == 0 {
            ran.ends(0, "")
        } else {
            ran.ends(1, &format!("(code {code})"))
        };
    }
}

#[test]
fn a_shell_line_shows_no_sign_of_its_prelude() {
    let dir = Dir::new();
    let ran = dir.lockgate("run --allow-shell @pipe -c 'true | true; if then'");
    ran.ends(1, "line 1: `true | true; if then'\n");
    let clean = "true | true; test ! -e /dev/fd/3 -a -z \"$BASH_ENV\"";
    dir.lockgate(&format!("run --allow-shell @pipe -c '{clean}'")).ok();
    let own = "--allow-read own --child-env BASH_ENV=own @pipe -c 'echo $set | cat'";
    assert_eq!(dir.file("own", "set=1").lockgate(&format!("run --allow-shell {own}")).ok(), "1\n");
}

#[test]
fn one_childs_flags_do_not_reach_the_next() {
    if !installed(&["/usr/bin/perl"]) {
        return;
    }
    let set = "perl -MFcntl -e 'fcntl($_, F_SETFL, O_NONBLOCK) or die for STDIN, STDOUT'";
    let get = "perl -MFcntl -e 'print fcntl($_, F_GETFL, 0) & O_NONBLOCK for STDIN, STDOUT'";
    let ran = Dir::new().lockgate(&format!("run --allow-run perl @probe run {set} then run {get}"));
    assert_eq!(ran.ok(), "00");
}

#[test]
fn a_granted_file_needs_no_right_to_open_it_and_keeps_its_place() {
    for dir in Dir::for_each_user() {
        let run = "lockgate run --allow-fd 3 @probe";
        let read = dir
            .file("a", "text")
            .bash(&format!("exec 3<a; chmod 0 a; {run} repeat 2 read fd:///3; cat <&3"));
        assert_eq!(read.ok(), "text".repeat(3));
        dir.bash(&format!("{{ echo 1; {run} append fd:///3 guest 3>&1; echo 2; }} > b")).ok();
        assert_eq!(dir.read("b"), "1\nguest2\n");
    }
}

#[test]
fn a_child_cannot_truncate_a_descriptor_that_only_appends() {
    if !installed(&["/usr/bin/perl"]) {
        return;
    }
    let dir = Dir::new();
    let run = "lockgate run --allow-fd 3 --allow-read in --allow-run perl @probe filter in fd:///3";
    let cut = |redirect: &str| {
        dir.bash(&format!("{run} perl -e 'syswrite STDOUT, 1; truncate STDOUT, 0' {redirect}"))
    };
    dir.file("in", "").file("log", "kept");
    cut("3>>log").ok();
    assert_eq!(dir.read("log"), "kept1");
    cut("3<>log").ok();
    assert_eq!(dir.read("log"), "");
}

#[test]
fn statuses_are_never_mistaken_for_success() {
    scenario("statuses");
}

#[test]
fn arguments_arrive_intact() {
    scenario("arguments");
}

#[test]
fn silent_children_obey_the_timeout() {
    scenario("timeouts");
}

#[test]
fn captured_output_is_binary_safe_and_capped() {
    scenario("capture");
}

#[test]
fn retries_are_bounded() {
    scenario("retries");
}

#[test]
fn signals_reach_the_child() {
    scenario("signals");
}

#[test]
fn streams_and_children_can_be_polled() {
    scenario("readiness");
}

#[test]
fn stderr_is_captured_merged_redirected_or_inherited() {
    let ran = Dir::new().lockgate("run --allow-shell --allow-write . @pipes stderr_modes");
    assert_eq!((ran.ok(), &*ran.stderr), ("out\n".into(), "err\n"));
}

#[test]
fn a_write_of_any_size_is_split() {
    let counted = Dir::new().lockgate("run --allow-run wc @pipes large_write").ok();
    assert_eq!(counted, format!("{}\n", 130 << 20));
}

#[test]
fn files_and_descriptors_are_streams_too() {
    let dir = Dir::new();
    dir.file("out/a", "a long first version");
    let edit = "write out/a b\\\n then append out/a '\na\n' then filter out/a out/sorted sort";
    dir.lockgate(&format!("run --allow-write out --allow-run sort @probe {edit}")).ok();
    assert_eq!((dir.read("out/a"), dir.read("out/sorted")), ("b\na\n".into(), "a\nb\n".into()));

    let run = "lockgate run --allow-fd 3 --allow-fd 4 --allow-run sort @probe";
    dir.bash(&format!("{run} filter fd:///3 fd:///4 sort -r 3<out/sorted 4>>out/a")).ok();
    assert_eq!(dir.read("out/a"), "b\na\nb\na\n", "a descriptor that appends cannot truncate");
    let piped = dir.bash(&format!("echo x | {run} read fd:///3 then write fd:///4 y 3<&0 4>&1"));
    assert_eq!(piped.ok(), "x\ny");
    dir.bash(&format!("{run} write fd:///3 x 3<out/a 4>&1")).ends(1, "cannot be written");
}

#[test]
fn a_child_has_three_descriptors_however_many_spawn_at_once() {
    let dir = Dir::new();
    let list = "for fd in {0..200}; do if [ -e /dev/fd/$fd ]; then printf \"$fd \"; fi; done; echo";
    let ran = dir.bash(&format!(
        "lockgate run -w 8 --allow-fd 7 --allow-shell @probe repeat 20 shell '{list}' 7</dev/null 9</dev/null"
    ));
    assert_eq!(ran.ok(), "0 1 2 \n".repeat(160));
    assert!(dir.bash(&format!("bash -c '{list}' 7</dev/null")).ok().contains(" 7 "));
}

#[test]
fn children_have_rlimits() {
    let dir = Dir::new();
    let limits = "--max-child-memory 64MiB --max-child-cpu 7s --max-child-file-size 1MiB --max-child-files 99 --max-child-processes 4321";
    let show = "@pipe -c 'for limit in d t f n u c; do ulimit -H$limit; done'";
    let shown = dir.lockgate(&format!("run --allow-shell {limits} {show}")).ok();
    assert_eq!(shown, "65536\n7\n1024\n99\n4321\n0\n");
    let fill = "@pipe -c 'exec head -c 2M /dev/zero > $TMPDIR/big'";
    dir.lockgate(&format!("run --allow-shell {limits} {fill}")).ends(1, "signal 25");
    dir.lockgate(&format!("run --allow-shell {fill}")).ok();
}

#[test]
fn a_childs_temporary_folder_is_private_and_then_removed() {
    let line =
        "mkdir -p $HOME/a/b; touch $TMPDIR/a/b/c; chmod 0 $TMPDIR/a; echo $TMPDIR; ls $TMPDIR/..";
    for dir in Dir::for_each_user() {
        let ran = dir.lockgate(&format!("run --allow-shell @pipe -c '{line}'"));
        let temp = ran.ends(1, "Permission denied").text();
        assert!(temp.starts_with('/') && !fs::exists(temp.trim()).unwrap(), "{temp}");
    }
}

#[test]
fn verbose_logs_each_open_and_close() {
    let dir = Dir::new();
    let ran =
        dir.file("a", "").lockgate("run -v --allow-write . --allow-run cat @probe filter a b cat");
    for what in ["reader a", "writer b", "child"] {
        ran.ends(0, &format!("opened {what}")).ends(0, &format!("closed {what}"));
    }
}
