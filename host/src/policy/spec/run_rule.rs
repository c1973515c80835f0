//! The builder for one `[[run]]` table.

use std::fmt;
use std::path::PathBuf;

use super::RuleSpec;
use crate::base::text;
use crate::policy::grant::pattern::Pattern;

/// Lets a guest start one program: a policy file's `[[run]]` table.
///
/// ```
/// # use lockgate::{Policy, RunRule};
/// let policy = Policy::builder().run(RunRule::new("gzip").args(["-dc", "*"])).build()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RunRule(pub(crate) RuleSpec);

impl RunRule {
    /// Allows `program`, with any arguments. A name with no `/` is looked up in this process's `PATH`,
    /// once, when the policy is built.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self(RuleSpec { program: Some(program.into().into()), ..RuleSpec::default() })
    }

    /// What the guest asks for. By default, the program as written.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// Allows only these arguments. `*` is one argument that does not start with `-`, `?` is any
    /// one, and a final `**` is any rest. A backslash before one of those makes it literal.
    pub fn args(mut self, pattern: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.args = Some(Vec::from_iter(pattern.into_iter().map(Into::into)).into());
        self
    }

    /// Pins the working directory. It grants no access to it.
    pub fn dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.dir = Some(path.into().into());
        self
    }

    /// Lets this program, but not the guest, read a path.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.read.push(path.into().into());
        self
    }

    /// Lets this program, but not the guest, read and write a path.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.write.push(path.into().into());
        self
    }

    /// Lets this program read and execute what is under a path.
    pub fn exec(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.exec.push(path.into().into());
        self
    }

    /// Lets this program, but not the guest, see the names beneath a folder.
    pub fn list(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.list.push(path.into().into());
        self
    }

    /// Grants this program, but not the guest, outgoing TCP to `HOST[:PORT]`.
    pub fn net(mut self, destination: impl Into<String>) -> Self {
        self.0.net.push(destination.into().into());
        self
    }

    /// Names programs that this one may start, and so denies the rest while children are watched.
    pub fn may_run(mut self, programs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let programs = programs.into_iter().map(|program| program.into().into());
        self.0.may_run.get_or_insert_default().extend(programs);
        self
    }

    /// Fixes a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.env.insert(name.into(), value.into());
        self
    }

    /// Lets the guest set a variable.
    pub fn guest_env(mut self, name: impl Into<String>) -> Self {
        self.0.guest_env.insert(name.into());
        self
    }

    /// Whether the program may use IP sockets, to any address.
    pub fn network(mut self, allowed: bool) -> Self {
        self.0.network = allowed;
        self
    }

    /// The rule for exactly this program and these arguments.
    pub(crate) fn exactly(program: &str, args: &[String]) -> Self {
        Self::new(program).args(args.iter().map(|arg| Pattern::literal(arg)))
    }
}

/// The values of variables are left out, since they may be secrets.
impl fmt::Debug for RunRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.0.clone();
        shown.env.values_mut().for_each(|value| *value = "…".into());
        match toml::Value::try_from(shown) {
            Ok(table) => write!(f, "RunRule {table}"),
            // TOML cannot hold a path that is not UTF-8.
            Err(_) => write!(f, "RunRule({})", self.0.flag_value()),
        }
    }
}

impl RuleSpec {
    /// The value of the `--allow-run` that comes closest to this rule.
    pub(crate) fn flag_value(&self) -> String {
        let program = self.program.iter().map(|program| program.value.to_string_lossy());
        let program = program.map(|program| shell_words::quote(&program).into_owned());
        let args = self.args.iter().flat_map(|args| &args.value).map(|arg| match &**arg {
            "*" | "?" | "**" => arg.clone(),
            _ => shell_words::quote(arg).into(),
        });
        text::word(&Vec::from_iter(program.chain(args)).join(" "))
    }
}
