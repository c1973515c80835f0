//! The cgroup in which Lockgate may make one for children.

use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::base::text;
use crate::policy::{Origin, Policy, PolicyError, Resolved, real_path};

#[derive(Clone)]
pub(crate) struct CgroupFolder {
    path: PathBuf,
    /// Where its filesystem is mounted. Whoever can write anywhere in that may be able to leave it.
    mount: PathBuf,
}

impl Policy {
    /// This policy, with exact limits on children's total memory and processes. For those, Lockgate makes
    /// cgroups of its own in `folder`, and removes them afterwards.
    ///
    /// The folder must be a cgroup v2 that holds no process, with the memory and pids controllers. Unless
    /// it is root, this process must be in the same delegated tree. It is never moved.
    pub fn in_cgroup(&self, folder: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let path = real_path(&self.cwd().join(folder));
        let is_cgroup =
            |it: &&Path| statfs(*it).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
        let Some(mount) = path.ancestors().take_while(is_cgroup).last().map(Into::into) else {
            return Err(origin(&path).error("it is not a cgroup v2 folder"));
        };
        let cgroup = Some(CgroupFolder { path, mount });
        let policy = Self(Resolved { cgroup, ..Resolved::clone(&self.0) }.into());
        policy.check_cgroup_against(&policy).map(|()| policy)
    }

    /// The folder that was given to [`in_cgroup`](Self::in_cgroup).
    pub fn cgroup(&self) -> Option<&Path> {
        Some(&self.0.cgroup.as_ref()?.path)
    }

    /// What nobody may write, so that children stay in their cgroup.
    pub(crate) fn cgroup_mount(&self) -> Option<&Path> {
        Some(&self.0.cgroup.as_ref()?.mount)
    }

    pub(crate) fn check_cgroup_against(&self, writer: &Policy) -> Result<(), PolicyError> {
        let Some(cgroup) = &self.0.cgroup else { return Ok(()) };
        writer.write_grant_over(&cgroup.mount).map_or(Ok(()), |grant| {
            Err(origin(&cgroup.path)
                .error(format_args!("a write grant ({grant}) would let children leave it")))
        })
    }
}

fn origin(folder: &Path) -> Origin {
    Origin::new(format!("the cgroup {}", text::path(folder)))
}
