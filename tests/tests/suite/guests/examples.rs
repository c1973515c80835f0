//! `wordfreq`, `slice` and `tensors`, against independent answers.

use std::collections::BTreeMap;

use lockgate_tests::{Dir, Running, installed, pattern, repository};

const COREUTILS: &str =
    r"tr -s '[:space:]' '\n' | sed '/^$/d' | sort | uniq -c | sed 's/^ *//' | sort -s -k1,1nr";

/// Several MiB of the project's own text, so that ranges split words.
fn corpus() -> Dir {
    let dir = Dir::new();
    let sources = shell_words::quote(&repository().to_string_lossy()).into_owned();
    dir.file("in/no newline é.txt", "tab\tvertical\x0btab\r\ncrlf  last").file("in/empty.txt", "");
    dir.bash(&format!(
        "cat {sources}/wit/*.wit {sources}/host/src/*/*.rs > text; for n in {{1..10}}; do cat text; done > in/a.txt; gzip < text > in/b.txt.gz"
    ))
    .ok();
    dir
}

const GRANTS: &str = "--allow-read in --allow-run 'gzip -dc'";
const FILES: &str = "in/a.txt in/b.txt.gz 'in/no newline é.txt' ./in/empty.txt";

fn expected(dir: &Dir) -> String {
    dir.bash(&format!("(cat in/a.txt text in/no*; echo) | {COREUTILS}")).ok()
}

#[test]
fn wordfreq_agrees_with_coreutils_at_any_number_of_workers() {
    let dir = corpus();
    let expected = expected(&dir);
    for workers in [1, 2, 7] {
        let counts =
            dir.lockgate(&format!("run -w {workers} {GRANTS} @wordfreq --top 0 {FILES}")).ok();
        assert!(counts == expected, "at {workers} workers");
    }
    let top = dir.lockgate(&format!("run -w auto {GRANTS} @wordfreq {FILES}")).ok();
    assert_eq!(Vec::from_iter(top.lines()), Vec::from_iter(expected.lines().take(20)));

    dir.lockgate(&format!("run --allow-read in @wordfreq {FILES}"))
        .denied("--allow-run 'gzip -dc'");
    dir.lockgate(&format!("run --allow-run gzip @wordfreq {FILES}"))
        .denied("--allow-read in/b.txt.gz");
}

#[test]
fn wordfreq_on_three_mpi_nodes_adds_up_to_one() {
    if !installed(&["mpirun"]) {
        return;
    }
    let dir = corpus();
    let mpirun = "mpirun --allow-run-as-root --oversubscribe --host localhost:3 --mca oob_tcp_if_include lo --output-filename out -n 3";
    dir.bash(&format!(
        "{mpirun} lockgate run -w 2 --node auto --audit audit.%n {GRANTS} @wordfreq --top 0 {FILES} > /dev/null"
    ))
    .ok();
    let add_up = |lines: String| {
        let mut totals = BTreeMap::<String, u64>::new();
        for (count, word) in lines.lines().map(|line| line.split_once(' ').unwrap()) {
            *totals.entry(word.into()).or_default() += count.parse::<u64>().unwrap();
        }
        totals
    };
    assert!(add_up(dir.bash("cat out/*/rank.*/stdout").ok()) == add_up(expected(&dir)));
    assert_eq!(dir.bash("find out -name stdout -size +1k | wc -l").ok(), "3\n");
    assert!(dir.read("audit.2").contains(r#""node":2"#));
}

#[test]
fn wordfreq_memory_follows_the_vocabulary() {
    let dir = Dir::new();
    dir.file("in/a.txt", "to be or not to be\n".repeat(2 << 20)).bash("gzip -1k in/a.txt").ok();
    let line =
        format!("run -w 2 --max-memory 4MiB {GRANTS} @wordfreq --top 1 in/a.txt in/a.txt.gz");
    assert_eq!(dir.lockgate(&line).ok(), format!("{} be\n", 8 << 20));
}

#[test]
fn wordfreq_counts_a_word_longer_than_a_range_or_a_message() {
    let (dir, word) = (Dir::new(), "w".repeat(17 << 20));
    dir.file("a", format!("x {word} y {word}"));
    let counts = dir.lockgate("run -w 3 --allow-read a @wordfreq a").ok();
    assert!(counts == format!("2 {word}\n1 x\n1 y\n"));
}

#[test]
fn wordfreq_reports_a_cut_off_archive_and_a_byte_order_mark() {
    let dir = corpus();
    dir.bash("head -c 20000 in/b.txt.gz > in/cut.gz; : > in/empty.gz").ok();
    for flags in ["-w 1", "-w 3", "-w 3 --keep-going"] {
        let ran = dir.lockgate(&format!("run {flags} {GRANTS} @wordfreq in/a.txt in/cut.gz"));
        assert_eq!(ran.ends(1, "\"in/cut.gz\": gzip (code 1)").text(), "");
    }
    dir.lockgate(&format!("run {GRANTS} @wordfreq in/empty.gz")).ends(1, "in/empty.gz");
    dir.lockgate(&format!("run {GRANTS} @wordfreq in/gone")).ends(1, "not-found");
    dir.file("in/marked", "\u{feff}word\r\n");
    dir.lockgate(&format!("run {GRANTS} @wordfreq in/marked")).ends(0, "byte-order mark");
}

#[test]
fn slice_writes_exactly_its_range() {
    let dir = Dir::new();
    dir.file("data", pattern(0, 20 << 20));
    for flags in ["", "--map", "--align 4096 --map"] {
        let ran = dir.lockgate(&format!("run --allow-map data @slice data 14291 17000000 {flags}"));
        assert!(ran.ends(0, "").stdout == pattern(14291, 17_000_000));
    }
    let past = dir.lockgate("run --allow-read data @slice data 1 20971520");
    assert_eq!(past.ends(1, "out-of-range").text(), "");
    dir.lockgate("run --allow-read data @slice data 0 1 --align 3").ends(1, "invalid-argument");
}

#[test]
fn no_example_complains_when_its_reader_leaves() {
    let dir = Dir::new();
    dir.file("m", safetensors(&[("one", "U8", 1, vec![1])])).bash("seq 300000 > n").ok();
    for example in
        ["@wordfreq --top 0 n", "@slice n 0 1900000", "@tensors m", "@cpus", "@pipe cat n"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let grants = "--allow-read . --allow-cpu-info --allow-run 'cat n'";
        let ended = dir.command(&format!("run -w 2 {grants} {example}")).stdout(writer).output();
        let ended = ended.unwrap();
        assert_eq!(String::from_utf8_lossy(&ended.stderr), "", "{example}");
        assert!(ended.status.success(), "{example}");
    }
}

fn safetensors(tensors: &[(&str, &str, usize, Vec<u8>)]) -> Vec<u8> {
    let (mut header, mut data) =
        (serde_json::json!({ "__metadata__": { "format": "pt" } }), vec![]);
    for (name, dtype, count, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] =
            serde_json::json!({ "dtype": dtype, "shape": [count], "data_offsets": offsets });
        data.extend(bytes);
    }
    let header = header.to_string().into_bytes();
    [(header.len() as u64).to_le_bytes().to_vec(), header, data].concat()
}

#[test]
fn tensors_knows_each_type() {
    let file = safetensors(&[
        ("f32", "F32", 9999, (1..10_000).flat_map(|n| (n as f32).to_le_bytes()).collect()),
        ("f16", "F16", 2, vec![0x00, 0x3c, 0x00, 0xc4]),
        ("bf16", "BF16", 2, vec![0x80, 0x3f, 0x40, 0x40]),
        ("e4m3", "F8_E4M3", 2, vec![0x7e, 0xb8]),
        ("e5m2", "F8_E5M2", 1, vec![0x3e]),
        ("fnuz4", "F8_E4M3FNUZ", 2, vec![0x7f, 0xc0]),
        ("fnuz4 nan", "F8_E4M3FNUZ", 2, vec![0, 0x80]),
        ("fnuz4 tiny", "F8_E4M3FNUZ", 1, vec![1]),
        ("fnuz5", "F8_E5M2FNUZ", 2, vec![0x7f, 0xc2]),
        ("i64", "I64", 2, [i64::MIN, i64::MAX].map(i64::to_le_bytes).concat()),
        ("i8", "I8", 3, vec![0xff, 0, 4]),
        ("mask", "BOOL", 4, vec![1, 0, 0, 0]),
        ("nan", "F64", 2, [1.0, f64::NAN].map(f64::to_le_bytes).concat()),
        ("none\t", "U16", 0, vec![]),
    ]);
    let expected = "\
bf16\t1.0\t3.0\t2.0
e4m3\t-1.0\t448.0\t223.5
e5m2\t1.5\t1.5\t1.5
f16\t-4.0\t1.0\t-1.5
f32\t1.0\t9999.0\t5000.0
fnuz4\t-1.0\t240.0\t119.5
fnuz4 nan\tNaN\tNaN\tNaN
fnuz4 tiny\t0.0009765625\t0.0009765625\t0.0009765625
fnuz5\t-1.5\t57344.0\t28671.25
i64\t-9223372036854775808\t9223372036854775807\t0.0
i8\t-1\t4\t1.0
mask\t0\t1\t0.25
nan\tNaN\tNaN\tNaN
none\\t\tNaN\tNaN\tNaN
";
    let dir = Dir::new();
    dir.file("m", &file).file("cut", &file[..file.len() - 1]).file("text", "version 1\n");
    for flags in ["--allow-read m", "-w 3 --allow-map m"] {
        assert_eq!(dir.lockgate(&format!("run {flags} @tensors m")).ok(), expected);
    }
    dir.lockgate("run --allow-map . @tensors cut").ends(1, "may have been cut off");
    dir.lockgate("run --allow-map . @tensors text").ends(1, "not a safetensors file");
}

#[test]
fn a_python_guest_uses_all_four_capabilities() {
    if !installed(&["componentize-py"]) {
        return;
    }
    let dir = Dir::new();
    dir.file("data", "b\na\nd\nc\n").lockgate("wit wit").ok();
    std::fs::copy(repository().join("guest/python/app.py"), dir.path("app.py")).unwrap();
    let build =
        ["-d", "wit", "-w", "lockgate:sys/command", "componentize", "app", "-o", "app.wasm"];
    Running::start(dir.program("componentize-py").args(build)).finish().ok();
    dir.bash("componentize-py -d wit -w imports bindings generated").ok();

    let run = "XDG_CACHE_HOME=$PWD/cache lockgate run -w 2 --allow-cpu-info --allow-read data";
    let printed = dir.bash(&format!("{run} --allow-run sort app.wasm data")).ok();
    let cpus = dir.lockgate("cpu-info --json").json()["parallelism"].clone();
    assert_eq!(printed, format!("2 workers on {cpus} CPUs sorted their shares: a b | c d\n"));
    dir.bash(&format!("{run} app.wasm data")).ends(1, "grant it with --allow-run");
}
