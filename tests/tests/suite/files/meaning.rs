//! A path has one meaning, however it is spelled and whoever asks.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use lockgate_tests::{Dir, Running, pattern};

use super::{GUESTS, expect, results};

fn project(dir: &Dir) {
    dir.file("a.txt", "a").file("b.txt", "b").file("data/c", "c").folder("out");
}

#[test]
fn a_grant_on_one_file_shows_nothing_else() {
    let cases = [
        ("read a.txt", "a"),
        ("read $PWD/a.txt", "a"),
        ("stat a.txt", "1"),
        ("read b.txt", "NotFound"),
        ("stat b.txt", "NotFound"),
        ("list .", "PermissionDenied"),
        ("write a.txt x", "PermissionDenied"),
    ];
    expect(project, "--allow-read a.txt", &cases);
    let cases = [("write a.txt x", "ok"), ("read a.txt", "x"), ("remove a.txt", "ResourceBusy")];
    expect(project, "--allow-write a.txt", &cases);
}

#[test]
fn relative_and_absolute_spellings_meet() {
    expect(project, "--allow-read $PWD", &[("read a.txt", "a"), ("read ./data/../b.txt", "b")]);
    let cases =
        [("write out/x x", "ok"), ("read $PWD/out/x", "x"), ("write y y", "PermissionDenied")];
    expect(project, "--allow-read . --allow-write $PWD/out", &cases);
    expect(project, "--allow-read data --allow-read b.txt", &[("read data/../b.txt", "b")]);
    let cases = [("mkdirs $PWD/out/p/q", "ok"), ("mkdirs out", "ok"), ("list out/p", "q")];
    expect(project, "--allow-write out", &cases);
}

#[test]
fn a_granted_absolute_path_is_canonicalized() {
    let dir = Dir::new();
    project(dir.link("link", "data"));
    for guest in GUESTS {
        let got = results(&dir, guest, "--allow-read $PWD", "canonical $PWD/link/../data/c");
        assert_eq!(got, [dir.path("data/c").to_str().unwrap()]);
        let got = results(&dir, guest, "--dir data::/mnt/in", "canonical /mnt/in/c");
        assert_eq!(got, ["/mnt/in/c"]);
        let got = results(&dir, guest, "--allow-read $PWD/link/c", "canonical $PWD/link/c");
        assert_eq!(got, [dir.path("link/c").to_str().unwrap()]);
    }
}

#[test]
fn the_folders_above_a_grant_are_not_mistaken_for_relative_names() {
    let dir = Dir::new();
    let top = dir.path("").iter().nth(1).unwrap().to_str().unwrap().to_owned();
    let operations = format!("stat {top} then mkdirs {top} then stat {top}");
    assert_eq!(
        results(&dir, "@files", "--allow-write .", &operations),
        ["NotFound", "ok", "folder"]
    );
    assert!(dir.path(&top).is_dir());
}

#[test]
fn a_path_that_could_mean_two_files_is_refused() {
    let (dir, flags) = (Dir::new(), "--allow-read / --allow-write .");
    let system = fs::read_to_string("/etc/passwd").unwrap();
    for guest in GUESTS {
        assert_eq!(
            results(&dir, guest, flags, "read /etc/passwd").join("\n").trim(),
            system.trim()
        );
    }
    dir.file("etc/passwd", "local");
    for guest in GUESTS {
        let ran = dir.lockgate(&format!("run {flags} {guest} read /etc/passwd then list ."));
        assert_eq!(ran.ends(0, "/etc/passwd and /etc/passwd").text(), "PermissionDenied\netc\n");
        assert_eq!(results(&dir, guest, flags, "read $PWD/etc/passwd"), ["local"]);
    }
}

#[test]
fn a_renamed_folder_is_known_by_its_new_name_alone() {
    let cases = [
        ("read /d/c", "c"),
        ("read d/c", "c"),
        ("read data/c", "NotFound"),
        ("read /d/../a.txt", "PermissionDenied"),
        ("list /d", "c"),
    ];
    expect(project, "--dir data::/d", &cases);
    expect(project, "--dir data::/d", &[("write /d/new x", "ok")]);
    expect(
        project,
        "--dir-ro data::/d",
        &[("read /d/c", "c"), ("write /d/new x", "PermissionDenied")],
    );
    expect(
        project,
        "--dir data::/ --dir out::/sub",
        &[("write /sub/f f", "ok"), ("list /", "c"), ("list /sub", "f")],
    );
}

#[test]
fn a_link_that_ends_inside_any_grant_is_followed() {
    let links = |dir: &Dir| {
        project(dir);
        dir.link("out/relative", "../data/c").link("out/absolute", dir.path("data/c"));
        // It ends inside a grant, but only a look into an ungranted folder could tell.
        dir.link("hidden", "data").link("out/detour", "../hidden/c");
    };
    let cases = [
        ("read out/relative", "c"),
        ("read out/absolute", "c"),
        ("read out/detour", "PermissionDenied"),
    ];
    expect(links, "--allow-read out --allow-read data", &cases);
    expect(links, "--allow-read out", &[("read out/relative", "PermissionDenied")]);
    expect(
        links,
        "--allow-write out --allow-read data",
        &[("write out/relative x", "PermissionDenied")],
    );

    let dir = Dir::new();
    links(&dir);
    let flags = "--allow-read out --allow-read data";
    assert_eq!(
        dir.lockgate(&format!("run {flags} @probe load out/absolute then read out/relative")).ok(),
        "cc"
    );
    dir.lockgate(&format!("check {flags} read out/absolute")).ok();
    dir.lockgate(&format!("check {flags} read out/detour")).ends(1, "");
}

#[test]
fn a_read_only_file_gains_no_writable_name() {
    let cases = [
        ("link data/c out/c", "PermissionDenied"),
        ("rename data/c out/c", "PermissionDenied"),
        ("touch data/c", "PermissionDenied"),
        ("symlink ../data/c out/s", "ok"),
        ("write out/s x", "PermissionDenied"),
        ("remove out/s", "ok"),
    ];
    expect(project, "--allow-read data --allow-write out", &cases);
    let granted =
        [("link data/c out/c", "ok"), ("touch data/c", "ok"), ("rename data/c out/d", "ok")];
    expect(project, "--allow-write data --allow-write out", &granted);
}

#[test]
fn a_list_grant_shows_names_and_no_contents() {
    let cases = [
        ("list .", "a.txt b.txt data out"),
        ("stat data/c", "1"),
        ("read data/c", "PermissionDenied"),
    ];
    expect(project, "--allow-list .", &cases);
}

#[test]
fn a_name_that_is_not_utf8_hides_no_other() {
    let dir = Dir::new();
    for number in 0..50u8 {
        fs::write(
            dir.path("").join(OsStr::from_bytes(&[0xff, b'A' + number % 26, b'0' + number / 26])),
            "",
        )
        .unwrap();
        dir.file(&number.to_string(), "");
    }
    assert_eq!(
        dir.lockgate("run --allow-read . @files count .").ends(0, "not UTF-8").text(),
        "50\n"
    );
    assert_eq!(results(&dir, "@files_p1", "--allow-read .", "count ."), ["100"]);
}

#[test]
fn bytes_survive_every_size_of_read_and_write() {
    let (dir, bytes) = (Dir::new(), pattern(0, 3_000_001));
    for guest in GUESTS {
        for block in [1000, 8192, 100_000, 2 << 20] {
            dir.file("in", &bytes);
            assert_eq!(
                results(&dir, guest, "--allow-write .", &format!("copy in out {block}")),
                ["ok"]
            );
            assert!(fs::read(dir.path("out")).unwrap() == bytes, "{guest} {block}");
        }
        assert_eq!(results(&dir, guest, "--allow-write .", "shrink-while-reading in"), ["100 0"]);
    }
    expect(
        project,
        "--allow-write .",
        &[("append a.txt z", "ok"), ("read a.txt", "az"), ("remove-all data", "ok")],
    );
}

#[test]
fn files_are_found_where_openat2_is_refused() {
    if !lockgate_tests::installed(&["strace"]) {
        return;
    }
    let dir = Dir::new();
    dir.file("a/b/c/d", "deep");
    let line = "strace -f -o log -e trace=openat2 -e inject=openat2:error=ENOSYS lockgate run --allow-read . @files read a/b/c/../c/d";
    assert_eq!(dir.bash(line).ok(), "deep\n");
    assert!(dir.read("log").contains("INJECTED"));
}

#[test]
fn a_new_folder_may_have_the_name_of_one_at_the_root() {
    for flags in ["--allow-write .", "--allow-read / --allow-write ."] {
        for guest in GUESTS {
            let dir = Dir::new();
            let ran = dir
                .lockgate(&format!("run {flags} {guest} mkdirs usr/lib/new then mkdirs etc/new"));
            assert_eq!((&*ran.ok(), &*ran.stderr), ("ok\nok\n", ""), "{guest} {flags}");
            assert!(dir.path("usr/lib/new").is_dir() && dir.path("etc/new").is_dir());
        }
    }
    let ran = Dir::new().lockgate("run --allow-read /usr --allow-write . @files write /usr/new x");
    assert_eq!(ran.ends(0, "denied write /usr/new").text(), "NotFound\n");
}

#[test]
fn a_new_name_stays_with_its_folder_and_takes_over_no_absolute_path() {
    let cases = [("rename data old", "ok"), ("read /d/c", "c")];
    expect(project, "--allow-write . --dir data::/d", &cases);
    let cases = [("write $PWD/in/new x", "NotFound"), ("read /in/c", "c")];
    expect(project, "--allow-write . --dir data::/in", &cases);
}

/// The folder's own path without its slash, which a libc cannot tell from the absolute one.
fn recurring(dir: &Dir) -> String {
    dir.path("").to_str().unwrap().trim_matches('/').into()
}

#[test]
fn a_relative_path_that_repeats_the_working_directory_is_not_taken_for_it() {
    for guest in GUESTS {
        let dir = Dir::new();
        let inner = recurring(&dir);
        dir.file(&format!("{inner}/only"), "inner").file(&format!("{inner}/both"), "inner");
        dir.file("both", "outer");
        let operations = format!(
            "read {inner}/only then write {inner}/both x then read both then read $PWD/{inner}/both"
        );
        let got = results(&dir, guest, "--allow-write .", &operations);
        assert_eq!(got, ["inner", "PermissionDenied", "outer", "inner"], "{guest}");

        let ran = dir.lockgate(&format!("run --allow-write . {guest} write /{inner}/new x"));
        ran.ends(0, &format!("could also mean /{inner}/{inner}/new"));
        assert_eq!(dir.read("new"), "x");
    }
}

#[test]
fn the_shells_name_for_the_working_directory_serves_every_kind_of_access() {
    let dir = Dir::new();
    dir.file("disk/p/a", "a").file("disk/p/.env", "secret").file("disk/beside", "b");
    dir.file("elsewhere/e", "e").link("home", "disk").link("disk/p/linked", "../../elsewhere");
    let there = |line: &str| dir.bash(&format!("cd home/p; lockgate {line}"));
    for guest in GUESTS {
        let run =
            |flags: &str, operations: &str| there(&format!("run {flags} {guest} {operations}"));
        let writes =
            "mkdirs $PWD/out/x then write $PWD/out/x/f f then list . then remove-all $PWD/out";
        assert_eq!(run("--allow-write .", writes).ok(), "ok\nok\n.env a linked out\nok\n");
        let looks = "read $PWD/a then read $PWD/.env then read ${PWD%/p}/beside";
        assert_eq!(run("--allow-read .. --deny-read .env", looks).ok(), "a\nPermissionDenied\nb\n");
        assert_eq!(run("--allow-list .", "count $PWD").ok(), "3\n");
        assert_eq!(run("--allow-read linked", "read $PWD/linked/e").ok(), "e\n");
        assert_eq!(run("--allow-read a", "read $PWD/a then read $PWD/.env").ok(), "a\nNotFound\n");
    }
    assert_eq!(there("run --allow-map . @probe load $PWD/a then read $PWD/a").ok(), "aa");
    there("check --allow-map . map $PWD/a").ok();
    there("check --allow-read . write $PWD/a").ends(1, "");

    // A `PWD` that is left over from another folder names nothing.
    let stale =
        "cd home/p; PWD=$OLDPWD/elsewhere lockgate check --allow-read . read $OLDPWD/elsewhere/a";
    dir.bash(stale).ends(1, "");
}

#[test]
fn a_longer_name_hides_a_shorter_one_where_it_can_serve() {
    let setup = |dir: &Dir| _ = dir.file("a/sub/f", "hidden").file("a/sub/g", "g").folder("b");
    let cases =
        [("write /sub/f f", "ok"), ("list /sub", "f"), ("read /sub/f", "f"), ("read /sub/g", "g")];
    expect(setup, "--dir a::/ --dir b::/sub", &cases);
    expect(project, "--allow-read data --dir data::/data", &[("remove data/c", "ok")]);
}

#[test]
fn a_policy_file_in_another_folder_lends_its_own_spellings() {
    let setup = |dir: &Dir| {
        dir.file("conf/p.toml", "version = 1\nread = [\"data\"]\n").file("conf/data/x", "x");
        dir.file("data/y", "y");
    };
    let cases = [("read data/x", "x"), ("read conf/data/x", "x"), ("read data/y", "y")];
    expect(setup, "--policy conf/p.toml --allow-read .", &cases);
}

#[test]
fn a_busy_program_has_linuxs_error() {
    let dir = Dir::new();
    dir.bash("cp /bin/cat cat").ok();
    let _running = Running::start(&mut dir.program(dir.path("cat")));
    for guest in GUESTS {
        assert_eq!(results(&dir, guest, "--allow-write .", "write cat x"), ["ExecutableFileBusy"]);
    }
}
