//! The paths that the children of one rule may reach.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};

use super::Confinement;
use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::policy::{Access, Origin, PathGrant, Policy, Rule, system_grants};

const ABI_USED: ABI = ABI::V6;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// No devices, sockets or FIFOs: opening one of those could block whoever reads the folder later.
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | RemoveFile | RemoveDir | MakeReg | MakeDir | MakeSym | Refer
});

/// Which seccomp filter a child runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Profile {
    Unconfined,
    Confined { network: bool },
}

pub(crate) struct Jail {
    pub profile: Profile,
    /// None if unconfined.
    pub ruleset: Option<OwnedFd>,
    /// Where modes, owners and times may be changed.
    pub(super) writable: Vec<PathGrant>,
    pub temp_dir: PathBuf,
}

impl Jail {
    pub fn new(
        policy: &Policy,
        rule: &Rule,
        make_temp_dir: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Self> {
        if !policy.confines_children() {
            return Ok(Self {
                profile: Profile::Unconfined,
                ruleset: None,
                writable: Vec::new(),
                temp_dir: make_temp_dir()?,
            });
        }
        if let Some(shortfall) = Confinement::probe().shortfall() {
            tracing::warn!(
                "{shortfall}; {} starts them anyway, with all of your rights",
                policy.wording().setting("unconfined-children")
            );
            fail!(Unsupported, "{shortfall}");
        }
        let temp_dir = make_temp_dir()?;
        let temp =
            PathGrant::new(Access::Write, &temp_dir, None, Path::new("/"), Origin::new("TMPDIR"))
                .map_err(|error| Error::new(ErrorKind::Io, error.to_string()))?;
        let system = system_grants(rule.network);
        let granted = || policy.child_paths(rule).chain([&temp]);
        let ruleset = match build(granted().chain(&system), rule.network) {
            Ok(Some(ruleset)) => ruleset,
            Ok(None) => fail!(Unsupported, "Landlock made no ruleset"),
            Err(error) => fail!(Unsupported, "cannot confine a child: {error}"),
        };
        Ok(Self {
            profile: Profile::Confined { network: rule.network },
            ruleset: Some(ruleset),
            writable: granted().filter(|grant| grant.access == Access::Write).cloned().collect(),
            temp_dir,
        })
    }
}

impl Drop for Jail {
    /// The watchdog removes a folder that is not empty.
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.temp_dir);
    }
}

fn build<'a>(
    grants: impl Iterator<Item = &'a PathGrant>,
    network: bool,
) -> Result<Option<OwnedFd>, RulesetError> {
    let mut handled = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI_USED))?
        .scope(Scope::from_all(ABI_USED))?;
    if !network {
        handled = handled.handle_access(AccessNet::from_all(ABI_USED))?;
    }
    let mut ruleset = handled.create()?;
    for grant in grants {
        let mut rights = match grant.access {
            Access::Read | Access::Map => READ,
            Access::List => AccessFs::ReadDir.into(),
            Access::Write => READ | WRITE,
            Access::Execute => READ | AccessFs::Execute,
        };
        if !grant.is_dir {
            rights &= AccessFs::from_file(ABI_USED);
        }
        ruleset = ruleset.add_rule(PathBeneath::new(&grant.held, rights))?;
    }
    Ok(ruleset.into())
}
