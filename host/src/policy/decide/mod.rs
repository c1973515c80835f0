//! The decision point. An allowance comes with the very descriptors that were checked, and callers
//! use those, never the name again.

pub(super) mod decision;
pub(super) mod descendant;
pub(super) mod launch;
mod operator;
pub(super) mod request;
pub(super) mod spelling;
pub(super) mod tolerate;
mod uri;

use std::path::Path;

use crate::base::text;
use crate::policy::{
    Access, Decision, DescriptorGrant, Origin, PathRequest, PathRuling, Place, Policy, Request,
    Resolved,
};
use uri::Location;

/// A decision, and what it gives access to if it is an allowance.
pub(crate) struct Ruling<T> {
    pub decision: Decision,
    pub granted: Option<T>,
}

impl<T> Ruling<T> {
    pub fn allow(origin: &Origin, granted: T) -> Self {
        Self { decision: Decision::allow(origin), granted: Some(granted) }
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

impl Policy {
    /// Answers a request from the grants alone, which allow no system call.
    pub(crate) fn decide(&self, request: &Request) -> Decision {
        match request {
            Request::Read(uri) => self.0.file(Access::Read, uri).decision,
            Request::Write(uri) => self.0.file(Access::Write, uri).decision,
            Request::Map(uri) => self.0.file(Access::Map, uri).decision,
            Request::List(uri) => self.0.file(Access::List, uri).decision,
            Request::Run { .. } | Request::Shell { .. } => self.decide_launch(request).decision,
            Request::CpuInfo => self.0.cpu_info().decision,
            Request::Team(name) => self.0.team_name(name).decision,
            Request::Net(address) => self.check_net(address),
            Request::Listen(address) => self.check_listen(address),
            Request::Http { method, url } => self.check_http(method, url),
            Request::Exec(program) => self.0.exec(program),
            Request::Call(name) => self.0.call(name),
        }
    }

    pub(crate) fn decide_file(&self, access: Access, uri: &str) -> Ruling<GrantedFile> {
        self.0.file(access, uri)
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

    pub fn cpu_info(&self) -> Ruling<()> {
        match &self.cpu_info {
            Some(origin) => Ruling::allow(origin, ()),
            None => Decision::deny("CPU info is not granted").granted_by("--allow-cpu-info").into(),
        }
    }

    pub fn team_name(&self, name: &str) -> Ruling<()> {
        let Some((allowed, origin)) = &self.team_names else {
            return Ruling::allow(&Origin::by_default(), ());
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
