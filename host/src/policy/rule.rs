//! Rules for starting programs.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use nix::sys::stat::SFlag;
use nix::unistd::{AccessFlags, eaccess};

use super::pattern::Pattern;
use super::{Access, CHILD_PATH, Origin, PathGrant, PolicyError};
use crate::{fd, text};

/// Lets a guest start one program: a policy file's `[[run]]` table.
///
/// ```
/// # use lockgate::{Policy, RunRule};
/// let policy = Policy::builder().run(RunRule::new("gzip").args(["-dc", "*"])).build()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunRule {
    pub(super) program: PathBuf,
    pub(super) name: Option<String>,
    pub(super) args: Option<(Vec<String>, Option<Origin>)>,
    pub(super) dir: Option<(PathBuf, Option<Origin>)>,
    pub(super) paths: Vec<(Access, PathBuf, Option<Origin>)>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) guest_env: BTreeSet<String>,
    pub(super) network: bool,
}

impl RunRule {
    /// Allows `program`, with any arguments. A name with no `/` is looked up in this process's `PATH`,
    /// once, when the policy is built.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    /// What the guest asks for. By default, the program as written.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Allows only these arguments. `*` is one argument that does not start with `-`, `?` is any
    /// one, and a final `**` is any rest. A backslash before one of those makes it literal.
    pub fn args(mut self, pattern: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = Some((pattern.into_iter().map(Into::into).collect(), None));
        self
    }

    /// Pins the working directory. It grants no access to it.
    pub fn dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.dir = Some((path.into(), None));
        self
    }

    /// Lets this program, but not the guest, read a path.
    pub fn read(self, path: impl Into<PathBuf>) -> Self {
        self.path(Access::Read, path.into())
    }

    /// Lets this program, but not the guest, read and write a path.
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        self.path(Access::Write, path.into())
    }

    /// Lets this program read and execute what is under a path.
    pub fn exec(self, path: impl Into<PathBuf>) -> Self {
        self.path(Access::Execute, path.into())
    }

    fn path(mut self, access: Access, path: PathBuf) -> Self {
        self.paths.push((access, path, None));
        self
    }

    /// Fixes a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Lets the guest set a variable.
    pub fn guest_env(mut self, name: impl Into<String>) -> Self {
        self.guest_env.insert(name.into());
        self
    }

    /// Whether the program may use IP sockets, to any address.
    pub fn network(mut self, allowed: bool) -> Self {
        self.network = allowed;
        self
    }

    /// The rule for exactly this program and these arguments.
    pub(crate) fn exactly(program: &str, args: &[String]) -> Self {
        Self::new(program).args(args.iter().map(|arg| Pattern::literal(arg)))
    }

    /// The flag that comes closest to this rule.
    pub(super) fn flag(&self) -> String {
        let program = self.program.to_string_lossy();
        let args = self.args.iter().flat_map(|(args, _)| args).map(|arg| match &**arg {
            "*" | "?" | "**" => arg.into(),
            _ => shell_words::quote(arg),
        });
        let words = Vec::from_iter([shell_words::quote(&program)].into_iter().chain(args));
        format!("--allow-run {}", text::word(&words.join(" ")))
    }
}

/// A [`RunRule`] with its program and paths resolved and held.
#[derive(Debug)]
pub(crate) struct Rule {
    pub name: String,
    pub program: PathGrant,
    /// The program as typed, which is its `argv[0]`.
    pub typed: PathBuf,
    /// The same from any working directory, with links not followed.
    pub absolute: PathBuf,
    pub is_script: bool,
    pub args: Vec<String>,
    pub(super) pattern: Pattern,
    /// Such as a script, which would be another file in another working directory.
    pub(super) names_relative_file: bool,
    pub dir: Option<PathGrant>,
    pub paths: Vec<PathGrant>,
    pub env: BTreeMap<String, String>,
    pub guest_env: BTreeSet<String>,
    pub network: bool,
    pub origin: Origin,
}

impl Rule {
    pub fn new(rule: RunRule, base: &Path, origin: Origin) -> Result<Self, PolicyError> {
        let at = |own: Option<Origin>| own.unwrap_or_else(|| origin.clone());
        let (args, args_origin) = rule.args.unwrap_or_else(|| (vec!["**".into()], None));
        let pattern = Pattern::parse(&args).map_err(|cause| at(args_origin).error(cause))?;

        let absolute = find_program(&rule.program, base).map_err(|cause| origin.error(cause))?;
        let program = PathGrant::new(Access::Execute, &absolute, None, base, origin.clone())?;
        if !is_executable(&fd::proc_path(&program.held)) {
            return Err(
                origin.error(format_args!("{} is not an executable file", text::path(&absolute)))
            );
        }
        let mut magic = [0; 2];
        let is_script = File::open(fd::proc_path(&program.held))
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok_and(|()| &magic == b"#!");

        let dir = rule
            .dir
            .map(|(dir, own)| PathGrant::new(Access::Read, &dir, Some(&dir), base, at(own)))
            .transpose()?;
        let paths = rule
            .paths
            .into_iter()
            .map(|(access, path, own)| PathGrant::new(access, &path, None, base, at(own)))
            .collect::<Result<_, _>>()?;

        for (name, value) in &rule.env {
            check_variable(name, value, &origin)?;
        }
        for name in &rule.guest_env {
            check_variable(name, "", &origin)?;
            if rule.env.contains_key(name) {
                return Err(origin.error(format_args!("{name} is in both `env` and `guest-env`")));
            }
        }
        Ok(Self {
            name: rule.name.unwrap_or_else(|| rule.program.to_string_lossy().into_owned()),
            program,
            typed: rule.program,
            absolute,
            is_script,
            names_relative_file: args
                .iter()
                .map(Path::new)
                .any(|arg| arg.is_relative() && (arg.is_file() || base.join(arg).is_file())),
            args,
            pattern,
            dir,
            paths,
            env: rule.env,
            guest_env: rule.guest_env,
            network: rule.network,
            origin,
        })
    }

    /// The system's bash, never one from the operator's `PATH`.
    pub fn shell(guest_env: BTreeSet<String>, origin: Origin) -> Result<Self, PolicyError> {
        let bash = search("bash".as_ref(), env::split_paths(CHILD_PATH))
            .ok_or_else(|| origin.error(format_args!("there is no bash in {CHILD_PATH}")))?;
        let rule = Self::new(RunRule { guest_env, ..RunRule::new(bash) }, Path::new("/"), origin)?;
        Ok(Self { name: "bash".into(), typed: "bash".into(), ..rule })
    }
}

pub(super) fn check_variable(name: &str, value: &str, origin: &Origin) -> Result<(), PolicyError> {
    if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
        let name = text::word(name);
        return Err(
            origin.error(format_args!("variable {name} needs a name with no `=`, and no NUL"))
        );
    }
    Ok(())
}

fn find_program(typed: &Path, base: &Path) -> Result<PathBuf, String> {
    if typed.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Ok(base.join(typed).components().collect());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    search(typed, env::split_paths(&path).chain(env::split_paths(CHILD_PATH)))
        .ok_or_else(|| format!("there is no program {} in PATH", text::path(typed)))
}

fn search(name: &Path, folders: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|candidate| is_executable(candidate))
}

fn is_executable(path: &Path) -> bool {
    fd::pin(path).is_ok_and(|file| fd::is(file, SFlag::S_IFREG))
        && eaccess(path, AccessFlags::X_OK).is_ok()
}
