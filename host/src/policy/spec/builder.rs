use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::file;
use super::origin::{Origin, PolicyError, Sources};
use super::{Comments, Renaming, Spec, Variables};
use crate::base::wording::Wording;
use crate::policy::grant::resolve::Input;
use crate::policy::net::{ListenSpec, Upstream};
use crate::policy::path::index::shell_name_of;
use crate::policy::{
    Access, Expectation, Limits, Policy, PrivateView, Request, Resolved, RunRule, Verdict,
};

type LimitChange = Box<dyn FnOnce(&mut Limits) + Send>;

/// Collects grants. Each method matches a key of the policy file, and mistakes surface in
/// [`build`](Self::build). Relative paths start at the working directory.
#[derive(Default)]
#[must_use]
pub struct PolicyBuilder {
    files: Vec<PathBuf>,
    spec: Spec,
    descriptors: BTreeMap<u32, OwnedFd>,
    limit_changes: Vec<LimitChange>,
    upstream_proxy: Option<String>,
    wording: Wording,
}

/// Defines a method that adds a path to the spec's list of the same name.
macro_rules! path_methods {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, path: impl AsRef<Path>) -> Self {
            self.spec.$name.push(path.as_ref().to_owned().into());
            self
        }
    )*};
}

impl PolicyBuilder {
    /// A builder that starts with the keys in `text`, which is written as a policy file is but needs no
    /// `version`. It is for text that a program makes: mistakes are named by key, not by line.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        Ok(Self { spec: file::parse_keys(text)?, ..Self::default() })
    }

    /// Adds everything in a policy file.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.files.push(path.as_ref().into());
        self
    }

    path_methods! {
        /// Grants reading of a file, or of everything beneath a folder.
        read,
        /// Grants reading and writing.
        write,
        /// Grants reading and mapping, on your word that nothing there changes during the run.
        map,
        /// Grants seeing the names beneath a folder, but not the contents of its files.
        list,
        /// Lets all children, but not the guest, read and run what is there.
        exec,
        /// Takes an existing file or folder out of every grant.
        deny_read,
        /// Leaves an existing file or folder at most readable, whatever is granted.
        deny_write,
        /// Puts a folder first in children's `PATH`, after any that were added earlier. It grants nothing.
        child_path,
    }

    /// Takes all that matches a pattern of `.gitignore`'s kind out of every grant, beneath the working
    /// directory. It may match nothing. A child is kept from what matches when it starts.
    pub fn hide(mut self, pattern: impl Into<String>) -> Self {
        self.spec.hide.push(pattern.into().into());
        self
    }

    /// Grants reading and writing of the folder `host`, which the guest knows as `guest`.
    pub fn dir(mut self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Self {
        self.spec.dir.push(renaming(host.as_ref(), guest.as_ref()).into());
        self
    }

    /// Grants reading of the folder `host`, which the guest knows as `guest`.
    pub fn dir_ro(mut self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Self {
        self.spec.dir_ro.push(renaming(host.as_ref(), guest.as_ref()).into());
        self
    }

    /// [`dir`](Self::dir) or [`dir_ro`](Self::dir_ro), from the text `HOST[::GUEST]`.
    #[doc(hidden)]
    pub fn dir_from_text(mut self, text: impl Into<String>, writable: bool) -> Self {
        let list = if writable { &mut self.spec.dir } else { &mut self.spec.dir_ro };
        list.push(Renaming::Joined(text.into()).into());
        self
    }

    /// Grants a descriptor as `fd:///number`, for whatever it was opened for.
    pub fn fd(self, number: u32, fd: impl Into<OwnedFd>) -> Self {
        let mut builder = self.inherited_fd(number);
        builder.descriptors.insert(number, fd.into());
        builder
    }

    /// Grants a descriptor that this process was started with, under its own number.
    pub fn inherited_fd(mut self, number: u32) -> Self {
        self.descriptors.remove(&number);
        self.spec.fd.retain(|earlier| earlier.value != number);
        self.spec.fd.push(number.into());
        self
    }

    /// Grants outgoing TCP to `HOST[:PORT]`, where the host is a name, `*.name`, an address or a
    /// CIDR range.
    pub fn net(mut self, destination: impl Into<String>) -> Self {
        self.spec.net.push(destination.into().into());
        self
    }

    /// Lets the guest or a child accept TCP connections at `[ADDRESS:]PORT`. The default address is
    /// 127.0.0.1.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.spec.listen.push(ListenSpec::Text(address.into()).into());
        self
    }

    /// Grants HTTP requests to one origin. The first rule that allows a request applies.
    pub fn http(mut self, rule: super::http_rule::HttpRule) -> Self {
        self.spec.http.push(rule.0);
        self
    }

    /// Makes granted connections through the HTTP proxy at `url`, except to the hosts in this
    /// process's `no_proxy`. The word `env` takes the proxy from `https_proxy` and `http_proxy`.
    /// This is a setting of the machine, so no policy file has it.
    pub fn upstream_proxy(mut self, url: impl Into<String>) -> Self {
        self.upstream_proxy = Some(url.into());
        self
    }

    /// Lets the guest start a program. The first rule that fits a request applies.
    pub fn run(mut self, rule: RunRule) -> Self {
        self.spec.run.push(rule.0.into());
        self
    }

    /// Lets the guest run any line under bash, confined like any other child.
    pub fn shell(mut self) -> Self {
        self.spec.shell = Some(true.into());
        self
    }

    /// Names programs that the shell may start, and so denies the rest while children are watched.
    pub fn may_run(mut self, programs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let programs = programs.into_iter().map(|program| program.into().into());
        self.spec.may_run.get_or_insert_default().extend(programs);
        self
    }

    /// Lets the guest learn the CPU's shape.
    pub fn cpu_info(mut self) -> Self {
        self.spec.cpu_info = Some(true.into());
        self
    }

    /// Sets a variable for the guest. Its children do not see it.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.env.insert(name.into(), value.into().into());
        self
    }

    /// Passes one of this process's variables on to the guest, if it is set.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        let name: String = name.into();
        if std::env::var_os(&name).is_some() {
            self.spec.env.remove(&name);
        }
        self.spec.pass_env.push(name.into());
        self
    }

    /// Sets `NAME=VALUE` for all children, or passes on this process's own `NAME`.
    pub fn child_env(mut self, variable: impl Into<String>) -> Self {
        let stated = self.spec.child_env.get_or_insert(Variables::List(Vec::new()).into());
        if let Variables::List(list) = &mut stated.value {
            list.push(variable.into());
        }
        self
    }

    /// Lets the guest open only the team objects of these names. A final `*` matches any rest.
    /// Without this call it may open them all.
    pub fn team_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let stated = self.spec.team.names.get_or_insert_default();
        stated.value.extend(names.into_iter().map(Into::into));
        self
    }

    /// Starts children with the full rights of this process's user.
    pub fn unconfined_children(mut self) -> Self {
        self.spec.unconfined_children = Some(true.into());
        self
    }

    /// Refuses to start children where their total memory or processes would only be sampled. See
    /// [`Policy::in_cgroup`].
    pub fn exact_limits(mut self) -> Self {
        self.spec.exact_limits = Some(true.into());
        self
    }

    /// Requires a private view for children, or turns it off.
    pub fn private_view(mut self, choice: PrivateView) -> Self {
        self.spec.private_view = Some(choice.into());
        self
    }

    /// Marks the denial of `request` as known and harmless. It is still denied.
    pub fn tolerate(mut self, request: &Request) -> Self {
        self.spec.tolerate.push(Vec::from_iter(request.words().into_iter().map(Into::into)).into());
        self
    }

    /// Marks every denial of a file as harmless, at or beneath `place`. That is a path if it has a
    /// slash, and otherwise a name at any depth, in which a final `*` matches any rest.
    pub fn tolerate_within(mut self, place: impl Into<String>) -> Self {
        self.spec.tolerate_within.push(place.into().into());
        self
    }

    /// Marks it as harmless that the folders above the working directory cannot be listed.
    pub fn tolerate_parents(mut self) -> Self {
        self.spec.tolerate_parents = Some(true.into());
        self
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

    /// Has errors name the flags of `lockgate run`, for a program that offers the same. By default
    /// they name the keys of the policy file.
    #[doc(hidden)]
    pub fn name_flags_in_errors(mut self) -> Self {
        self.wording = Wording::Flags;
        self
    }

    /// A policy file that says what was set here. Files that were added are not part of it, and
    /// nothing is looked up on disk. It fails for a path that is not UTF-8.
    pub fn into_toml(mut self) -> Result<String, PolicyError> {
        let mut limits = Limits::default();
        self.limit_changes.into_iter().for_each(|change| change(&mut limits));
        self.spec.limits.fill_from(&limits);
        self.spec.to_toml("", &Comments::default())
    }

    /// Resolves every path and program, and holds them open.
    pub fn build(self) -> Result<Policy, PolicyError> {
        let cwd = std::env::current_dir().map_err(|error| {
            Origin::new("the working directory").os_error(error.to_string(), error)
        })?;
        let mut resolved =
            Resolved { cwd: cwd.clone(), wording: self.wording, ..Resolved::default() };
        resolved.shell_cwd = shell_name_of(&cwd);
        let files = self.files.iter().map(|path| Ok((file::read(path)?, cwd.join(path))));
        let files = files.collect::<Result<Vec<_>, PolicyError>>()?;
        let from_files = files.iter().map(|((spec, sources), path)| Input {
            spec,
            sources,
            base: path.parent().unwrap_or(&cwd),
        });
        let from_files = Vec::from_iter(from_files);
        let own = Input { spec: &self.spec, sources: &Sources::Code(self.wording), base: &cwd };
        // A program may be in a folder that a later input names.
        from_files.iter().chain([&own]).try_for_each(|input| resolved.add_child_path(input))?;
        let mut folder_of_each_case = Vec::new();
        for input in &from_files {
            resolved.add(input, BTreeMap::new())?;
            folder_of_each_case.resize(resolved.expectations.len(), input.base.to_owned());
        }
        resolved.add(&own, self.descriptors)?;
        resolved.files = files.iter().map(|(_, path)| path.clone()).collect();
        if let Some(setting) = &self.upstream_proxy {
            let origin = Sources::Code(self.wording).origin(&().into(), "upstream-proxy", "");
            resolved.upstream = Some(Upstream::new(setting, origin, &mut resolved.secrets)?.into());
        }
        for change in self.limit_changes {
            change(&mut resolved.limits);
        }
        let cases = std::mem::take(&mut resolved.expectations).into_iter().zip(folder_of_each_case);
        resolved.expectations =
            cases.map(|(case, folder)| resolved.strictest_spelling(case, &folder)).collect();
        let policy = Policy(resolved.into());
        policy.check_maps_against(&policy)?;
        policy.check_secrets_against(&policy)?;
        Ok(policy)
    }
}

fn renaming(host: &Path, guest: &Path) -> Renaming {
    Renaming::Apart { host: host.into(), guest: guest.into() }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Resolved {
    /// A relative path that should be denied must not be reachable by its absolute form either.
    fn strictest_spelling(&self, mut case: Expectation, folder: &Path) -> Expectation {
        let (access, uri) = match &mut case.request {
            Request::Read(uri) => (Access::Read, uri),
            Request::Write(uri) => (Access::Write, uri),
            Request::Map(uri) => (Access::Map, uri),
            _ => return case,
        };
        if case.verdict == Verdict::Deny
            && self.file(access, uri).granted.is_none()
            && let Some(absolute) = Policy::path_of(uri).map(|path| folder.join(path))
            // Under a renamed grant, the same text would name another file.
            && !self.paths.iter().any(|it| it.is_renamed && it.is_spelled_in(&absolute))
            && let Some(absolute) = absolute.to_str()
            && self.file(access, absolute).granted.is_some()
        {
            *uri = absolute.into();
        }
        case
    }
}
