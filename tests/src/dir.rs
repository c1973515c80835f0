//! A folder of a test's own, in which it runs commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Ran, Running, cache_home, guest_path, target_dir};

const NOBODY: u32 = 65534;

/// The bytes of a test file from `offset` on, as the test guests expect them.
pub fn pattern(offset: u64, length: usize) -> Vec<u8> {
    let words =
        (offset / 8 + 1..).flat_map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    words.skip(offset as usize % 8).take(length).collect()
}

pub struct Dir {
    /// Holds the working folder, and beside it what an ordinary user could not otherwise reach.
    root: TempDir,
    user: Option<u32>,
}

impl Default for Dir {
    fn default() -> Self {
        Self::owned_by(None)
    }
}

impl Dir {
    pub fn new() -> Self {
        Self::default()
    }

    /// One for this user and, if that is root, one for an ordinary user.
    pub fn for_each_user() -> Vec<Self> {
        let is_root = crate::available("root", nix::unistd::geteuid().is_root());
        [None].into_iter().chain(is_root.then_some(Some(NOBODY))).map(Self::owned_by).collect()
    }

    /// One beneath `/tmp`, which the private view replaces, and one where it shows the host's own files.
    pub fn for_each_place() -> [Self; 2] {
        ["/tmp", "/var/tmp"].map(|place| Self::within(place.as_ref(), None))
    }

    fn owned_by(user: Option<u32>) -> Self {
        Self::within(&std::env::temp_dir(), user)
    }

    fn within(place: &Path, user: Option<u32>) -> Self {
        let dir = Self { root: tempfile::tempdir_in(place).unwrap(), user };
        chown(dir.root.path(), user, user).unwrap();
        dir.folder("");
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn folder(&self, name: &str) -> &Self {
        fs::create_dir_all(self.path(name)).unwrap();
        chown(self.path(name), self.user, self.user).unwrap();
        self
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        self.folder(name.rsplit_once('/').map_or("", |(folder, _)| folder));
        fs::write(self.path(name), bytes).unwrap();
        chown(self.path(name), self.user, self.user).unwrap();
        self
    }

    /// Another process writes it: a descriptor open here could leak into some other test's fork, and
    /// make the file busy.
    pub fn script(&self, name: &str, text: &str) -> &Self {
        self.file(name, "");
        self.start_with("tee", &[name]).input(text).finish().ok();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> &Self {
        symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `lockgate` with these shell words, among which `@NAME` stands for that guest's file.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(self.lockgate_path());
        command.args(shell_words::split(line).unwrap().iter().map(|word| self.expand(word)));
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    pub fn lockgate(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    /// An unconfined bash line, in which `lockgate` and `@NAME` work as above.
    pub fn bash(&self, line: &str) -> Ran {
        let expand = |word: &str| match word {
            "lockgate" => shell_words::quote(&self.lockgate_path().to_string_lossy()).into_owned(),
            _ if word.starts_with('@') => shell_words::quote(&self.expand(word)).into_owned(),
            _ => word.to_owned(),
        };
        let line = line.split(' ').map(expand).collect::<Vec<_>>().join(" ");
        self.start_with("bash", &["-e", "-o", "pipefail", "-c", &line]).finish()
    }

    fn start_with(&self, program: &str, args: &[&str]) -> Running {
        Running::start(self.program(program).args(args))
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path("")).env("XDG_CACHE_HOME", cache_home()).env("LC_ALL", "C");
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("XDG_CACHE_HOME", self.root.path().join("cache"));
        }
        command
    }

    fn lockgate_path(&self) -> PathBuf {
        self.reachable(target_dir().join("release/lockgate"))
    }

    fn expand(&self, word: &str) -> String {
        match word.strip_prefix('@') {
            Some(name) => self.reachable(guest_path(name)).to_string_lossy().into(),
            None => word.into(),
        }
    }

    fn reachable(&self, built: PathBuf) -> PathBuf {
        if self.user.is_none() {
            return built;
        }
        let copy = self.root.path().join(built.file_name().unwrap());
        if !copy.exists() {
            Running::start(Command::new("install").args([&built, &copy])).finish().ok();
        }
        copy
    }
}
