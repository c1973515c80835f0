use std::collections::BTreeSet;
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rule::check_variable;
use super::{
    Access, DescriptorGrant, Expectation, Grants, Limits, Origin, PathGrant, Policy, PolicyError,
    Request, Rule, RunRule, Verdict, file,
};
use crate::{sys, text};

/// One line of a policy, from a file or from code.
#[derive(Debug)]
pub(super) enum Entry {
    Path { access: Access, path: PathBuf, alias: Option<PathBuf> },
    Descriptor(u32, OwnedFd),
    InheritedDescriptor(u32),
    Run(Box<RunRule>),
    Shell,
    CpuInfo,
    Env(String, String),
    TeamNames(Vec<String>),
    Unconfined,
}

type LimitChange = Box<dyn FnOnce(&mut Limits) + Send>;

/// Collects grants. Each method matches a flag of `lockgate run`, and mistakes surface in
/// [`build`](Self::build). Relative paths start at the working directory.
#[derive(Default)]
#[must_use]
pub struct PolicyBuilder {
    files: Vec<PathBuf>,
    entries: Vec<(Entry, Origin)>,
    limit_changes: Vec<LimitChange>,
}

impl PolicyBuilder {
    /// Adds everything in a policy file.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.files.push(path.as_ref().into());
        self
    }

    /// Grants reading of a file, or of everything beneath a folder.
    pub fn read(self, path: impl AsRef<Path>) -> Self {
        self.path(Access::Read, path.as_ref())
    }

    /// Grants reading and writing.
    pub fn write(self, path: impl AsRef<Path>) -> Self {
        self.path(Access::Write, path.as_ref())
    }

    /// Grants reading and mapping, on your word that nothing there changes during the run.
    pub fn map(self, path: impl AsRef<Path>) -> Self {
        self.path(Access::Map, path.as_ref())
    }

    fn path(self, access: Access, path: &Path) -> Self {
        let flag = format!("--allow-{} {}", access.name(), text::path(path));
        self.add(Entry::Path { access, path: path.into(), alias: None }, flag)
    }

    /// Grants reading and writing of the folder `host`, which the guest knows as `guest`.
    pub fn dir(self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Self {
        let (path, alias) = (host.as_ref().to_owned(), guest.as_ref().to_owned());
        let flag = format!("--dir {}::{}", text::path(&path), text::path(&alias));
        self.add(Entry::Path { access: Access::Write, path, alias: Some(alias) }, flag)
    }

    /// Grants a descriptor as `fd:///number`, for whatever it was opened for.
    pub fn fd(self, number: u32, fd: impl Into<OwnedFd>) -> Self {
        self.add(Entry::Descriptor(number, fd.into()), format!("--allow-fd {number}"))
    }

    /// Grants a descriptor that this process was started with, under its own number.
    pub fn inherited_fd(self, number: u32) -> Self {
        self.add(Entry::InheritedDescriptor(number), format!("--allow-fd {number}"))
    }

    /// Lets the guest start a program. The first rule that fits a request applies.
    pub fn run(self, rule: RunRule) -> Self {
        let flag = rule.flag();
        self.add(Entry::Run(rule.into()), flag)
    }

    /// Lets the guest run any line under bash, confined like any other child.
    pub fn shell(self) -> Self {
        self.add(Entry::Shell, "--allow-shell")
    }

    /// Lets the guest learn the CPU's shape.
    pub fn cpu_info(self) -> Self {
        self.add(Entry::CpuInfo, "--allow-cpu-info")
    }

    /// Sets a variable for the guest. Its children do not see it.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name: String = name.into();
        let flag = format!("--env {}", text::word(&name));
        self.add(Entry::Env(name, value.into()), flag)
    }

    /// Lets the guest open only the team objects of these names. A final `*` matches any rest.
    /// Without this call it may open them all.
    pub fn team_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.add(Entry::TeamNames(names.into_iter().map(Into::into).collect()), "team names")
    }

    /// Starts children with the full rights of this process's user.
    pub fn unconfined_children(self) -> Self {
        self.add(Entry::Unconfined, "--unconfined-children")
    }

    /// Changes limits, after a policy file has set its own.
    ///
    /// ```
    /// let policy = lockgate::Policy::builder().limits(|limits| limits.memory = 64 << 20).build()?;
    /// # anyhow::Ok(())
    /// ```
    pub fn limits(mut self, change: impl FnOnce(&mut Limits) + Send + 'static) -> Self {
        self.limit_changes.push(Box::new(change));
        self
    }

    fn add(mut self, entry: Entry, flag: impl Into<Arc<str>>) -> Self {
        self.entries.push((entry, Origin::new(flag)));
        self
    }

    /// Resolves every path and program, and holds them open.
    pub fn build(self) -> Result<Policy, PolicyError> {
        let cwd = std::env::current_dir()
            .map_err(|error| Origin::new("the working directory").error(error))?;
        let mut grants = Grants { cwd: cwd.clone(), ..Grants::default() };
        let mut folder_of_each_case = Vec::new();
        for path in self.files {
            let entries = file::read(&path, &mut grants.limits, &mut grants.expectations)?;
            let path = cwd.join(path);
            let folder = path.parent().unwrap_or(&cwd);
            for (entry, origin) in entries {
                grants.add(entry, folder, origin)?;
            }
            folder_of_each_case.resize(grants.expectations.len(), folder.to_owned());
            grants.files.push(path);
        }
        for (entry, origin) in self.entries {
            grants.add(entry, &cwd, origin)?;
        }
        for change in self.limit_changes {
            change(&mut grants.limits);
        }
        let cases = std::mem::take(&mut grants.expectations).into_iter().zip(folder_of_each_case);
        grants.expectations = cases.map(|(case, folder)| grants.sharpen(case, &folder)).collect();
        let policy = Policy(grants.into());
        policy.check_maps_against(&policy)?;
        Ok(policy)
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Grants {
    /// A relative path that should be denied must not be reachable by its absolute form either.
    fn sharpen(&self, mut case: Expectation, folder: &Path) -> Expectation {
        let (access, uri) = match &mut case.request {
            Request::Read(uri) => (Access::Read, uri),
            Request::Write(uri) => (Access::Write, uri),
            Request::Map(uri) => (Access::Map, uri),
            _ => return case,
        };
        // Under a renamed grant, the same text would name another file.
        let mut unrenamed =
            self.paths.iter().filter(|grant| !grant.is_renamed && grant.access.includes(access));
        if case.verdict == Verdict::Deny
            && self.file(access, uri).granted.is_none()
            && let Some(absolute) = Self::path_of(uri).map(|path| folder.join(path))
            && unrenamed.any(|grant| !grant.remainders(&absolute, &self.cwd).is_empty())
            && let Some(absolute) = absolute.to_str()
            && self.file(access, absolute).granted.is_some()
        {
            *uri = absolute.into();
        }
        case
    }

    fn add(&mut self, entry: Entry, base: &Path, origin: Origin) -> Result<(), PolicyError> {
        match entry {
            Entry::Path { access, path, alias } => {
                // Unless it is renamed, a `--dir` is a plain write grant with all its spellings.
                let grant = PathGrant::new(access, &path, alias.as_deref(), base, origin.clone())?;
                let unrenamed = alias.is_some_and(|alias| alias == path);
                self.paths.push(if unrenamed {
                    PathGrant::new(access, &path, None, base, origin)?
                } else {
                    grant
                });
            }
            Entry::Descriptor(number, fd) => {
                self.descriptors.insert(number, DescriptorGrant::new(fd, origin)?);
            }
            Entry::InheritedDescriptor(number) => {
                let fd = sys::copy_inherited(number as i32).map_err(|_| {
                    origin.error(format_args!(
                        "descriptor {number} is not open: pass one, as in {number}<FILE"
                    ))
                })?;
                self.add(Entry::Descriptor(number, fd), base, origin)?;
            }
            Entry::Run(rule) => self.rules.push(Rule::new(*rule, base, origin)?.into()),
            Entry::Shell => self.shell = Some(Rule::shell(BTreeSet::new(), origin)?.into()),
            Entry::CpuInfo => self.cpu_info = Some(origin),
            Entry::Env(name, value) => {
                check_variable(&name, &value, &origin)?;
                self.env.insert(name, (value, origin));
            }
            Entry::TeamNames(names) => {
                self.team_names.get_or_insert((Vec::new(), origin)).0.extend(names)
            }
            Entry::Unconfined => self.unconfined = Some(origin),
        }
        Ok(())
    }
}
