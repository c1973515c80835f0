//! The circumstances in which children are tested: each user, with and without a private view, and
//! each Landlock ABI.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use lockgate_tests::{Dir, Ran, Running, available, installed, repository, target_dir};
use tempfile::TempDir;

pub const PYTHON: &str = "/usr/bin/python3";

#[derive(Clone)]
pub struct Site {
    dir: Arc<Dir>,
    /// A view replaces `/tmp`, so its mounts guard what is there. Landlock guards all other places.
    outside_tmp: Option<Arc<TempDir>>,
    pub has_view: bool,
    pub abi: u32,
}

impl Site {
    /// For each user: without a view, with one beneath `/tmp`, and with one elsewhere.
    pub fn all() -> Vec<Self> {
        let abi = lockgate::Confinement::probe().landlock_abi.unwrap().min(6);
        let mut sites = Vec::new();
        for dir in Dir::for_each_user() {
            let plain = Self { dir: dir.into(), outside_tmp: None, has_view: false, abi };
            let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
            chown(&elsewhere, Some(plain.user()), Some(plain.user())).unwrap();
            sites.push(plain.clone());
            let kernel = plain.dir.lockgate("check --json").json()["kernel"].take();
            if available("user namespaces", kernel["private_view"] == true) {
                sites.push(Self { has_view: true, ..plain.clone() });
                sites.push(Self { has_view: true, outside_tmp: Some(elsewhere.into()), ..plain });
            }
        }
        sites
    }

    /// The same site in a folder that is on a disk, wherever `/tmp` is.
    pub fn on_disk(self) -> Self {
        let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
        chown(&elsewhere, Some(self.user()), Some(self.user())).unwrap();
        Self { outside_tmp: Some(elsewhere.into()), ..self }
    }

    pub fn with_view() -> Vec<Self> {
        Self::all().into_iter().filter(|site| site.has_view).collect()
    }

    /// Each of [`Self::all`] at each ABI from 1 to 6.
    pub fn at_every_abi() -> Vec<Self> {
        let sites = Self::all();
        available("Landlock ABI 6", sites[0].abi == 6);
        let capped = |site: Self| (1..=site.abi).map(move |abi| site.at_abi(abi));
        sites.into_iter().flat_map(capped).collect()
    }

    pub fn at_abi(&self, abi: u32) -> Self {
        Self { abi, ..self.clone() }
    }

    pub fn user(&self) -> u32 {
        fs::metadata(self.dir.path("")).unwrap().uid()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.outside_tmp.as_ref().map_or_else(|| self.dir.path(name), |it| it.path().join(name))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = self.dir.program(program);
        command.current_dir(self.path(""));
        command
    }

    /// Empties the folder, and runs an unconfined line in it.
    #[track_caller]
    pub fn prepare(&self, line: &str) -> &Self {
        self.bash(&format!("find . -mindepth 1 -delete; {line}"));
        self
    }

    #[track_caller]
    pub fn bash(&self, line: &str) -> String {
        Running::start(self.program("bash").args(["-ec", line])).finish().ok()
    }

    /// `lockgate run` with these words, and the shell.
    pub fn command(&self, words: &str) -> Command {
        self.lockgate("run --allow-shell", words)
    }

    /// `lockgate exec` with these words.
    pub fn exec_command(&self, words: &str) -> Command {
        self.lockgate("exec", words)
    }

    /// Has `lockgate exec` start bash with `line`.
    pub fn exec(&self, flags: &str, line: &str) -> Ran {
        Running::start(self.exec_command(&format!("{flags} bash -c")).arg(line)).finish()
    }

    fn lockgate(&self, start: &str, words: &str) -> Command {
        let view = if self.has_view { "require" } else { "off" };
        let mut command = self.dir.command(&format!("{start} --private-view {view} {words}"));
        command.current_dir(self.path("")).env("HOST_SECRET", "swordfish");
        command.env("LOCKGATE_LANDLOCK_ABI", self.abi.to_string());
        command
    }

    pub fn shell(&self, grants: &str, line: &str) -> Ran {
        Running::start(self.command(&format!("{grants} @pipe -c")).arg(line)).finish()
    }

    /// Runs all of `attempts` in one shell, and returns those that succeeded.
    #[track_caller]
    pub fn succeeding<'a>(&self, grants: &str, attempts: &[&'a str]) -> Vec<&'a str> {
        let quoted = attempts.iter().map(|attempt| shell_words::quote(attempt));
        let line = String::from_iter(quoted.map(|it| format!("(eval {it}) >&2; echo $?; ")));
        let statuses = self.shell(grants, &line).ok();
        assert_eq!(statuses.lines().count(), attempts.len());
        let results = attempts.iter().zip(statuses.lines());
        results.filter(|(_, status)| *status == "0").map(|(attempt, _)| *attempt).collect()
    }

    /// What `tests/kernels/attempts.c` prints.
    #[track_caller]
    pub fn attempts(&self, grants: &str, words: &str) -> String {
        let grants = format!("{grants} {}", self.attempts_grant());
        self.shell(&grants, &format!("exec {} {words}", self.attempts_path().display())).ok()
    }

    pub fn attempts_grant(&self) -> String {
        format!("--allow-exec {}", self.attempts_path().display())
    }

    /// A copy that this user can reach.
    pub fn attempts_path(&self) -> PathBuf {
        let copy = self.dir.path("").with_file_name("attempts");
        if !copy.exists() {
            Running::start(Command::new("install").args([built_attempts(), &copy])).finish().ok();
        }
        copy
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (user, place) = (self.user(), self.path(""));
        write!(f, "user {user}, ABI {}, view {}, in {}", self.abi, self.has_view, place.display())
    }
}

pub fn can_build_attempts() -> bool {
    installed(&["gcc"])
}

fn built_attempts() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let (source, built) = ("tests/kernels/attempts.c", target_dir().join("attempts"));
        let mut gcc = Command::new("gcc");
        gcc.args(["-Wall", "-pthread", "-o"]).arg(&built).arg(repository().join(source));
        Running::start(&mut gcc).finish().ok();
        built
    });
    &BUILT
}

pub fn python(code: &str) -> String {
    format!("{PYTHON} -Sc {}", shell_words::quote(&format!("import os, socket; {code}")))
}
