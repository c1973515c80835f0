//! The decision point. An allowance comes with the very descriptors that were checked, and callers
//! use those, never the name again.

mod descendant;
pub(super) mod request;
pub(super) mod spelling;
mod tolerate;
mod uri;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use rustix::fs::OFlags;

use crate::base::text;
use crate::policy::{
    Access, Decision, DescriptorGrant, Launch, PathRequest, PathRuling, Place, Policy, Request,
    Resolved, Rule, RunRule,
};
use uri::Location;

/// A decision, and what it gives access to if it is an allowance.
pub(crate) struct Ruling<T> {
    pub decision: Decision,
    pub granted: Option<T>,
}

impl<T> Ruling<T> {
    pub fn allow(rule: impl std::fmt::Display, granted: T) -> Self {
        Self { decision: Decision::allow(rule), granted: Some(granted) }
    }

    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Ruling<U> {
        Ruling { decision: self.decision, granted: self.granted.map(convert) }
    }
}

impl<T> From<Decision> for Ruling<T> {
    fn from(denial: Decision) -> Self {
        Self { decision: denial, granted: None }
    }
}

/// A file that may be opened.
pub(crate) enum GrantedFile {
    Path(Box<Place>),
    Descriptor(DescriptorGrant),
}

/// A program that may be started.
pub(crate) struct Permit {
    pub rule: Arc<Rule>,
    /// None keeps the host's working directory.
    pub dir: Option<Result<Arc<OwnedFd>, Errno>>,
}

impl Policy {
    /// Answers a request as a run would, but opens and starts nothing.
    ///
    /// A path beneath a grant is allowed even if nothing is there.
    pub fn check(&self, request: &Request) -> Decision {
        match request {
            Request::Read(uri) => self.0.file(Access::Read, uri).decision,
            Request::Write(uri) => self.0.file(Access::Write, uri).decision,
            Request::Map(uri) => self.0.file(Access::Map, uri).decision,
            Request::List(uri) => self.0.file(Access::List, uri).decision,
            Request::Run { .. } | Request::Shell { .. } => self.decide_launch(request).decision,
            Request::CpuInfo => self.0.cpu_info().decision,
            Request::Team(name) => self.0.team_name(name).decision,
            Request::Net(address) => self.0.net(address).decision,
            Request::Exec(program) => self.0.exec(program),
            Request::Call(name) => self.0.call(name),
        }
    }

    pub(crate) fn decide_file(&self, access: Access, uri: &str) -> Ruling<GrantedFile> {
        self.0.file(access, uri)
    }

    pub(crate) fn decide_launch(&self, request: &Request) -> Ruling<Permit> {
        match request.launch() {
            Some(launch) => self.0.launch(&launch),
            None => Decision::deny("it starts no program").into(),
        }
    }

    /// Decides by a rule that is no part of this policy, such as an approved one.
    pub(crate) fn decide_launch_under(
        &self,
        rule: &Arc<Rule>,
        launch: &Launch<'_>,
    ) -> Ruling<Permit> {
        self.0.launch_under(rule, launch)
    }

    /// The number in a request for `fd:///N`.
    pub(crate) fn descriptor_of(request: &Request) -> Option<u32> {
        let (Request::Read(uri) | Request::Write(uri) | Request::Map(uri)) = request else {
            return None;
        };
        let Ok(Location::Descriptor(number)) = Location::parse(uri) else { return None };
        Some(number)
    }

    /// The path that `uri` names, if it names one.
    pub(crate) fn path_of(uri: &str) -> Option<std::path::PathBuf> {
        match Location::parse(uri) {
            Ok(Location::Path(path)) => Some(path),
            _ => None,
        }
    }
}

impl Resolved {
    pub fn file(&self, access: Access, uri: &str) -> Ruling<GrantedFile> {
        match Location::parse(uri) {
            Ok(Location::Path(path)) => {
                self.plain_path(access, &path).map(|place| GrantedFile::Path(place.into()))
            }
            Ok(Location::Descriptor(number)) => {
                self.descriptor(access, number).map(GrantedFile::Descriptor)
            }
            Err(cause) => Decision::deny(cause).into(),
        }
    }

    fn descriptor(&self, access: Access, number: u32) -> Ruling<DescriptorGrant> {
        match self.descriptors.get(&number) {
            Some(grant) if grant.allows(access) => Ruling::allow(&grant.origin, grant.clone()),
            Some(grant) => {
                let reason = match access {
                    Access::Map => {
                        "only a readable memfd sealed against writing and shrinking can be mapped"
                    }
                    Access::Write => "the descriptor cannot be written",
                    _ => "the descriptor was not opened for reading",
                };
                Decision::deny(reason).by(&grant.origin).into()
            }
            None => Decision::deny("that descriptor was not granted")
                .granted_by(format!("--allow-fd {number}"))
                .into(),
        }
    }

    fn plain_path(&self, access: Access, path: &Path) -> Ruling<Place> {
        let PathRuling { decision, outcome, .. } = self.path(&PathRequest::plain(access, path));
        Ruling { decision: Decision { is_probe: false, ..decision }, granted: outcome.ok() }
    }

    pub fn launch(&self, launch: &Launch<'_>) -> Ruling<Permit> {
        let Some(program) = launch.program else {
            return match &self.shell {
                Some(rule) => self.launch_under(rule, launch),
                None => {
                    Decision::deny("the shell is not granted").granted_by("--allow-shell").into()
                }
            };
        };
        let named = || self.rules.iter().filter(|rule| rule.name == program);
        let mut closest = None;
        for rule in named().filter(|rule| rule.pattern.matches(launch.args)) {
            let ruling = self.launch_under(rule, launch);
            if ruling.granted.is_some() {
                return ruling;
            }
            closest = closest.or(Some(ruling));
        }
        closest.unwrap_or_else(|| {
            let denial = match named().next() {
                Some(rule) => Decision::deny("no rule for that program allows those arguments")
                    .by(&rule.origin),
                None => Decision::deny("no rule names that program"),
            };
            let remedy = match named().next() {
                // As a flag, that name would mean some other program.
                Some(rule) if rule.typed != Path::new(program) => {
                    "a [[run]] rule of that name whose `args` fit".into()
                }
                _ => {
                    format!("--allow-run {}", RunRule::exactly(program, launch.args).0.flag_value())
                }
            };
            denial.granted_by(remedy).into()
        })
    }

    /// Checks the variables and the directory of a launch whose arguments `rule` allows.
    pub fn launch_under(&self, rule: &Arc<Rule>, launch: &Launch<'_>) -> Ruling<Permit> {
        if let Some(name) = launch.env.keys().find(|name| !rule.guest_env.contains(*name)) {
            let name = text::word(name);
            return Decision::deny(format!("the guest may not set the variable {name}"))
                .by(&rule.origin)
                .granted_by(format!("{name} in the `guest-env` of a [[run]] rule"))
                .into();
        }
        let dir = match (launch.dir, &rule.dir) {
            (None, pinned) => pinned.as_ref().map(|dir| Ok(dir.held.clone())),
            (Some(_), Some(_)) => {
                return Decision::deny("the rule pins the working directory")
                    .by(&rule.origin)
                    .into();
            }
            (Some(_), None) if rule.names_relative_file => {
                return Decision::deny("the rule names a file by a relative path, so the guest may not choose the working directory")
                    .by(&rule.origin)
                    .into();
            }
            (Some(dir), None) => {
                // Being there shows a child no more than a listing would.
                let ruling = self.plain_path(Access::List, Path::new(dir));
                Some(match ruling.granted {
                    Some(place) => match place.open(OFlags::PATH | OFlags::DIRECTORY) {
                        Ok((folder, _)) => Ok(folder.into()),
                        Err(errno) => Err(Errno::from_raw(errno.raw_os_error())),
                    },
                    None => {
                        let reason = Some("no grant covers the working directory".into());
                        let remedy = self.plain_path(Access::Read, Path::new(dir)).decision.remedy;
                        return Decision { reason, remedy, ..ruling.decision }.into();
                    }
                })
            }
        };
        Ruling::allow(&rule.origin, Permit { rule: rule.clone(), dir })
    }

    pub fn cpu_info(&self) -> Ruling<()> {
        match &self.cpu_info {
            Some(origin) => Ruling::allow(origin, ()),
            None => Decision::deny("CPU info is not granted").granted_by("--allow-cpu-info").into(),
        }
    }

    pub fn team_name(&self, name: &str) -> Ruling<()> {
        let Some((allowed, origin)) = &self.team_names else {
            return Ruling::allow(Decision::DEFAULT_RULE, ());
        };
        let fits = |pattern: &String| {
            pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
        };
        if allowed.iter().any(fits) {
            return Ruling::allow(origin, ());
        }
        Decision::deny("that name is not among the worker's team names")
            .by(origin)
            .granted_by(format!("{} in `names` under [team]", text::word(name)))
            .into()
    }
}
