//! Random sequences of file calls, made natively and by each kind of guest. The results, the error
//! numbers and the trees that are left must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use lockgate_tests::{Dir, Running, target_dir};

/// `LOCKGATE_TEST_SEEDS` asks for more.
const SEEDS: u64 = 8;
const CALLS: usize = 400;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

const MODULE: &str = "@file_calls_p1";
const ADAPTED: &str = "@file_calls_adapted";
const COMPONENT: &str = "@file_calls";
const ASYNC_COMPONENT: &str = "@file_calls_p3";

/// One call on which a guest and Linux disagree.
struct Disagreement<'a> {
    guest: &'a str,
    call: &'a str,
    linux: &'a str,
    got: &'a str,
    /// Whether the open file was opened for appending.
    appends: bool,
}

impl Disagreement<'_> {
    /// Each of these is decided inside the guest, before or without a call to the host.
    fn is_known(&self) -> bool {
        let Self { guest, call, linux, got, appends } = *self;
        let uses_position = call.starts_with("file read") || call.starts_with("file skip");
        // The adapter refuses to read a folder.
        guest == ADAPTED && call.starts_with("read") && (linux, got) == ("EISDIR", "EBADF")
            // Neither it nor a component's C library moves its own position when it appends.
            || [ADAPTED, COMPONENT].contains(&guest) && appends && uses_position
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Plain,
    /// The shell reached the working directory through a link.
    LinkedCwd,
    /// The working directory's own path is also a relative path within it, as `app` is in `/app`.
    Recurring,
}

/// A folder in which sequences run, one at a time.
struct Site {
    dir: Dir,
    layout: Layout,
    /// The working directory's real path, and the shell's name for it.
    real: PathBuf,
    pwd: PathBuf,
}

impl Site {
    fn new(layout: Layout) -> Self {
        let dir = Dir::new();
        dir.folder("disk").link("home", "disk");
        let real = dir.path("disk").canonicalize().unwrap().join("project");
        let pwd = if layout == Layout::LinkedCwd { dir.path("home/project") } else { real.clone() };
        Self { dir, layout, real, pwd }
    }

    /// A folder that only the relative reading of its path leads to.
    fn inner(&self) -> String {
        format!("{}/inner", self.real.strip_prefix("/").unwrap().display())
    }

    fn reset(&self) {
        if self.real.exists() {
            fs::remove_dir_all(&self.real).unwrap();
        }
        let inner = (self.layout == Layout::Recurring).then(|| self.inner());
        for top in ["."].into_iter().chain(inner.as_deref()) {
            let at = |name: &str| format!("disk/project/{top}/{name}");
            for name in ["a/a/a", "a/b", "b/c", "c"] {
                self.dir.file(&at(name), at(name));
            }
            self.dir.link(&at("d"), "a/a").link(&at("b/a"), "c").link(&at("b/b"), "b");
        }
        self.dir.folder("disk/project/links").link("disk/project/links/up", "../a");
        self.dir.link("disk/project/links/real", self.real.join("b"));
        self.dir.link("disk/project/links/pwd", self.pwd.join("a"));
    }

    /// A path that cannot leave the working directory, since a native run is not confined. Its one `..`
    /// follows a name, and each name is at least one folder down, as no new link leads upwards.
    fn path(&self, rng: &mut Rng) -> String {
        let start = match rng.usize(0..12) {
            0 | 1 => format!("{}/", self.pwd.display()),
            2 => format!("{}/", self.real.display()),
            3 => "./".into(),
            4 => format!("links/{}/", pick(rng, &["up", "real", "pwd"])),
            5..8 if self.layout == Layout::Recurring => format!("{}/", self.inner()),
            _ => String::new(),
        };
        let end = match rng.usize(0..40) {
            0..3 => "/".into(),
            3..6 => format!("/../{}", names(rng)),
            6 => format!("//./{}", names(rng)),
            7 => "/.".into(),
            8 => "/..".into(),
            _ => String::new(),
        };
        start + &names(rng) + &end
    }

    fn call(&self, rng: &mut Rng) -> String {
        let (path, number) = (self.path(rng), rng.i32(0..30));
        match rng.usize(0..40) {
            0..9 => {
                let looks = ["stat", "lstat", "stat-lstat", "read", "readlink", "list"];
                format!("{} {path}", pick(rng, &looks))
            }
            // A libc's own working directory is the root, so only an absolute path has the same answer.
            9 => format!("realpath {}/{}", self.real.display(), names(rng)),
            10..13 => format!("write {path} text{number}"),
            13..17 => format!("{} {path}", pick(rng, &["mkdir", "mkdirs"])),
            17..21 => format!("{} {path}", pick(rng, &["rmdir", "unlink", "unlink"])),
            21 if rng.bool() => {
                format!("{} {path}/{}", pick(rng, &["stat", "mkdir"]), "n".repeat(256))
            }
            21 => format!("remove-all {}", names(rng)),
            22..26 => {
                format!("{} {path} {}", pick(rng, &["rename", "rename", "link"]), self.path(rng))
            }
            26 | 27 => format!("symlink {}{} {path}", names(rng), pick(rng, &["", "", "", "/"])),
            28..32 => {
                let modes = ["r", "w", "rw", "wc", "rwc", "wt", "rwct", "wx", "a", "rac"];
                format!("open {} {path}", pick(rng, &modes))
            }
            32 | 33 => format!("file write text{number}"),
            34 => format!("file {} {}", pick(rng, &["skip", "end"]), number - 15),
            35 => format!("file {}", pick(rng, &["stat", "stat", "stat", "sync"])),
            _ => {
                format!("file {} {number}", pick(rng, &["read", "read", "seek", "resize", "touch"]))
            }
        }
    }

    /// What `guest`, or else the native program, prints for `calls` in a fresh tree, and leaves there.
    fn run(
        &self,
        guest: Option<&str>,
        calls: &[String],
    ) -> (Vec<String>, BTreeMap<PathBuf, String>) {
        self.reset();
        let mut command = match guest {
            Some(guest) => self.dir.command(&format!("run --allow-write . {guest}")),
            None => self.dir.program(target_dir().join("native/file_calls")),
        };
        command.current_dir(&self.pwd).env("PWD", &self.pwd);
        let printed = Running::start(&mut command).input(calls.join("\n")).finish().ok();
        let mut tree = BTreeMap::new();
        describe(&self.real, &mut tree);
        (printed.lines().map(String::from).collect(), tree)
    }
}

/// Steps round two faults of a component's C library. It keeps one stream for reading and one for
/// writing, whose positions only a seek brings together. And a seek back from the end that fails still
/// moves it to the end.
fn with_seeks(call: String) -> impl Iterator<Item = String> {
    let transfers = call.starts_with("file read") || call.starts_with("file write");
    let before = transfers.then(|| "file skip 0".into());
    let after = call.starts_with("file end -").then(|| "file seek 2".into());
    [before, Some(call), after].into_iter().flatten()
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn names(rng: &mut Rng) -> String {
    let count = [1, 1, 1, 2, 2, 2, 3][rng.usize(..7)];
    Vec::from_iter((0..count).map(|_| pick(rng, &NAMES))).join("/")
}

fn describe(path: &Path, tree: &mut BTreeMap<PathBuf, String>) {
    let metadata = path.symlink_metadata().unwrap();
    let content = if metadata.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| describe(&entry.unwrap().path(), tree));
        "a folder".into()
    } else if metadata.is_symlink() {
        format!("a link to {}", path.read_link().unwrap().display())
    } else {
        fs::read(path).unwrap().escape_ascii().to_string()
    };
    tree.insert(
        path.into(),
        format!("{content}, {:o}, {} links", metadata.mode(), metadata.nlink()),
    );
}

fn guests_agree_with_linux(layout: Layout) {
    let seeds = std::env::var("LOCKGATE_TEST_SEEDS").map_or(SEEDS, |it| it.parse().unwrap());
    let (site, mut answers, mut faults) = (Site::new(layout), BTreeSet::new(), Vec::new());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed * 3 + layout as u64);
        let calls = Vec::from_iter((0..CALLS).map(|_| site.call(&mut rng)).flat_map(with_seeks));
        let (wanted, wanted_tree) = site.run(None, &calls);
        for guest in [MODULE, ADAPTED, COMPONENT, ASYNC_COMPONENT] {
            let (got, tree) = site.run(Some(guest), &calls);
            assert_eq!((wanted.len(), got.len()), (calls.len(), calls.len()));
            let differs = |&at: &usize| {
                let is_open = |&earlier: &usize| {
                    calls[earlier].starts_with("open") && wanted[earlier].starts_with("file")
                };
                let mode = (0..at).rfind(is_open).and_then(|open| calls[open].split(' ').nth(1));
                let (call, linux, got) = (&calls[at], &wanted[at], &got[at]);
                let appends = mode.is_some_and(|mode| mode.contains('a'));
                linux != got && !Disagreement { guest, call, linux, got, appends }.is_known()
            };
            if let Some(at) = (0..calls.len()).find(differs) {
                let (call, wanted, got) = (&calls[at], &wanted[at], &got[at]);
                faults
                    .push(format!("{guest}, seed {seed}, call {at}: {call}: {got}, not {wanted}"));
            } else {
                assert_eq!(tree, wanted_tree, "{guest}, seed {seed}");
            }
        }
        answers.extend(wanted);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    for answer in ["ok", "ENOENT", "ENOTDIR", "EISDIR", "ELOOP", "EEXIST", "ENOTEMPTY", "EINVAL"] {
        assert!(answers.contains(answer), "no call ended in {answer}");
    }
}

#[test]
fn guests_agree_with_linux_in_a_tree_with_links() {
    guests_agree_with_linux(Layout::Plain);
}

#[test]
fn guests_agree_with_linux_in_a_linked_working_directory() {
    guests_agree_with_linux(Layout::LinkedCwd);
}

#[test]
fn guests_agree_with_linux_in_a_folder_whose_path_recurs_beneath_it() {
    guests_agree_with_linux(Layout::Recurring);
}
