//! The folder of compiled code.

use std::fs;

use lockgate::Runtime;
use lockgate_tests::{Dir, installed};

const COLD: &str = "export XDG_CACHE_HOME=$PWD/cache;";
/// Tells a file from one that has taken its name.
const ENTRIES: &str = "find cache -name '*.cwasm' -printf '%i %T@ %f\\n' | sort";

#[test]
fn compile_fills_the_cache_that_run_uses() {
    let dir = Dir::new();
    dir.file("m.wasm", wat::parse_str(r#"(module (func (export "_start")))"#).unwrap());
    let filled = dir.bash(&format!("{COLD} lockgate compile @hello m.wasm; {ENTRIES}")).ok();
    assert_eq!(filled.lines().count(), 2, "{filled}");
    let run = "lockgate run --compile-timeout 0s";
    let after = dir.bash(&format!("{COLD} {run} m.wasm; {run} @hello ; {ENTRIES}")).ok();
    assert_eq!(after, format!("Hello, world!\n{filled}"));
    dir.bash(&format!("{COLD} {run} @plain hello"))
        .ends(125, "longer than 0s: see --compile-timeout");
    dir.bash(&format!("{COLD} chmod 777 cache/lockgate; lockgate compile m.wasm"))
        .ends(2, "cannot cache");
}

#[test]
fn a_damaged_entry_is_compiled_again_and_never_replaced() {
    let zero_a_page = "dd if=/dev/zero of=$entry bs=4096 seek=1 count=1 conv=notrunc";
    let keep_the_time = format!("touch -r $entry time; {zero_a_page}; touch -r time $entry");
    for damage in ["truncate -s 100 $entry", ": > $entry", zero_a_page, &keep_the_time] {
        let dir = Dir::new();
        let fill = "lockgate run @hello > /dev/null; entry=$(echo cache/lockgate/*.cwasm)";
        let damaged = dir.bash(&format!("{COLD} {fill}; {damage}; {ENTRIES}")).ok();
        let after = dir.bash(&format!("{COLD} lockgate run @hello ; {ENTRIES}")).ok();
        assert!(after.contains(&damaged) && after.lines().count() == 3, "{damaged}{after}");
        dir.bash(&format!("{COLD} lockgate run --compile-timeout 0s @hello")).ok();
    }
}

#[test]
fn an_entry_is_read_through_only_when_it_has_changed() {
    if !installed(&["strace"]) {
        return;
    }
    let dir = Dir::new();
    let reads_entry = |before: &str| {
        let traced = "strace -fy -e trace=read -o trace lockgate run --compile-timeout 0s @hello";
        dir.bash(&format!("{COLD} {before}; {traced}")).ok();
        dir.read("trace").contains(".cwasm>")
    };
    assert!(!reads_entry("lockgate compile @hello "));
    assert!(reads_entry("mv cache old; cp -a old cache"));
    assert!(!reads_entry("true"));
}

#[test]
fn an_entry_that_appears_during_a_compilation_is_not_replaced() {
    let dir = Dir::new();
    let (folder, module) = (dir.path("cache/lockgate"), wat::parse_str("(module)").unwrap());
    let path = dir.file("m.wasm", module).path("m.wasm");
    let rival = Runtime::with_cache_dir(Some(&folder)).unwrap();
    let (seen, first) = std::sync::mpsc::channel();
    let (own_path, own_folder) = (path.clone(), folder.clone());
    let inodes = |folder: &std::path::Path| {
        let entries = fs::read_dir(folder).unwrap();
        Vec::from_iter(entries.map(|it| std::os::unix::fs::DirEntryExt::ino(&it.unwrap())))
    };
    let slow = Runtime::builder().cache_dir(Some(&folder)).compile_progress(move |_| {
        rival.precompile(&own_path).unwrap();
        seen.send(inodes(&own_folder)).unwrap();
    });
    slow.build().unwrap().precompile(&path).unwrap();
    assert_eq!(first.recv().unwrap(), inodes(&folder));
}

#[test]
fn abandoned_temporary_files_are_removed() {
    let dir = Dir::new();
    dir.file("cache/lockgate/.tmpold", "").file("cache/lockgate/.tmpnew", "");
    dir.file("m.wasm", wat::parse_str("(module)").unwrap());
    dir.bash(&format!("{COLD} touch -d yesterday cache/lockgate/.tmpold; lockgate compile m.wasm"))
        .ok();
    let exists = |name| dir.path("cache/lockgate").join(name).exists();
    assert_eq!([".tmpold", ".tmpnew"].map(exists), [false, true]);
}

#[test]
fn the_standard_cache_is_protected_while_another_is_in_use() {
    let dir = Dir::new();
    dir.folder("home");
    let write = |path: &str| {
        dir.bash(&format!("HOME=$PWD/home lockgate run --allow-write home @plain write {path} x"))
    };
    write("home/notes").ok();
    write("home/.cache/lockgate/planted.cwasm").ends(1, "Error");
    assert_eq!(fs::read_dir(dir.path("home/.cache/lockgate")).unwrap().count(), 0);
    let in_use = "unset XDG_CACHE_HOME; HOME=$PWD/home lockgate run --allow-write home m.wasm";
    dir.file("m.wasm", wat::parse_str(r#"(module (func (export "_start")))"#).unwrap());
    dir.bash(in_use).ends(125, "covers the code cache");
}

#[test]
fn a_long_compilation_shows_on_a_terminal_alone() {
    if !installed(&["script"]) {
        return;
    }
    let dir = Dir::new();
    // Each function takes the compiler a while, and no machine gets through them all in a second.
    let body = "(local.set 0 (i32.div_u (i32.load (local.get 0)) (local.get 0)))".repeat(200);
    let slow = format!("(module (memory 1) {})", format!("(func (param i32) {body})").repeat(1500));
    dir.file("slow.wasm", wat::parse_str(slow).unwrap());
    let compile = "RAYON_NUM_THREADS=1 lockgate compile --compile-timeout 1s slow.wasm";
    assert!(!dir.bash(compile).ends(2, "took longer").stderr.contains("compiling ("));
    let shown = dir.bash(&format!("script -qc \"{compile}\" /dev/null")).ok();
    assert!(shown.contains("lockgate: compiling (0s)"), "{shown}");
}
