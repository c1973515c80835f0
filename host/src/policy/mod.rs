//! What a guest may reach, and the one place that decides each request.
//!
//! A [`Policy`] starts with nothing granted. Building it resolves every path and program and holds
//! them open, so later changes to names on disk cannot redirect a grant.

mod builder;
mod decide;
mod descriptor;
mod file;
mod hazards;
mod limits;
mod path;
mod pattern;
mod request;
mod rule;
mod summary;
mod system;
mod uri;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use builder::PolicyBuilder;
pub use limits::Limits;
pub use request::{Decision, Expectation, Request, Verdict};
pub use rule::RunRule;
pub use summary::Grant;

pub(crate) use decide::{Permit, Ruling, Target};
pub(crate) use descriptor::DescriptorGrant;
pub(crate) use hazards::{overlap, real_path};
pub(crate) use path::{Access, Located, PathGrant};
pub(crate) use request::Launch;
pub(crate) use rule::Rule;
pub(crate) use system::{CHILD_PATH, system_grants};

/// A set of grants and limits. It cannot change, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Policy(pub(crate) Arc<Grants>);

#[derive(Debug, Default)]
pub(crate) struct Grants {
    /// The working directory when the policy was built.
    pub cwd: PathBuf,
    pub paths: Vec<PathGrant>,
    pub descriptors: BTreeMap<u32, DescriptorGrant>,
    pub rules: Vec<Arc<Rule>>,
    pub shell: Option<Arc<Rule>>,
    pub cpu_info: Option<Origin>,
    pub env: BTreeMap<String, (String, Origin)>,
    pub team_names: Option<(Vec<String>, Origin)>,
    pub unconfined: Option<Origin>,
    pub limits: Limits,
    pub files: Vec<PathBuf>,
    pub expectations: Vec<Expectation>,
}

impl Policy {
    /// A builder that starts with nothing granted.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// Reads a policy file. Use [`PolicyBuilder::file`] to add to one.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::builder().file(path).build()
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The `[expect]` cases of the policy file.
    pub fn expectations(&self) -> &[Expectation] {
        &self.0.expectations
    }
}

/// Where a grant was written: `FILE:LINE`, or the flag that stands for it.
#[derive(Clone, Debug)]
pub(crate) struct Origin(Arc<str>);

impl Origin {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    fn error(&self, cause: impl fmt::Display) -> PolicyError {
        PolicyError { origin: self.clone(), cause: crate::text::escaped(&cause.to_string()) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A mistake in a policy. It prints as the file and line, or the flag, and then the cause.
#[derive(Clone, Debug)]
pub struct PolicyError {
    origin: Origin,
    cause: String,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin, self.cause)
    }
}

impl std::error::Error for PolicyError {}
