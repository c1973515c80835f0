//! What this machine offers for confining children.

use super::sys::kernel;
use crate::base::error::{Result, fail};
use crate::policy::Policy;

/// What this kernel offers for confining children. [`Confinement::try_children`] shows whether that
/// is enough in practice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confinement {
    /// The Landlock ABI version, if Landlock is enabled.
    pub landlock_abi: Option<u32>,
    /// Whether seccomp filters can notify a supervisor.
    pub seccomp: bool,
}

impl Confinement {
    /// Asks the running kernel.
    pub fn probe() -> Self {
        Self { landlock_abi: kernel::landlock_abi(), seccomp: kernel::can_notify() }
    }

    /// Why children cannot be confined here, if they cannot. Spawning is then refused.
    pub fn shortfall(&self) -> Option<String> {
        let lack = if self.landlock_abi.is_none() {
            "Landlock is not enabled. It needs Linux 5.13, `landlock` in the kernel's `lsm=` list and, in a container, a seccomp profile that allows its calls"
        } else if !self.seccomp {
            "seccomp notification is not available. It needs CONFIG_SECCOMP_FILTER and, in a container, a profile that allows the `seccomp` call"
        } else {
            return None;
        };
        Some(format!("this kernel cannot confine children: {lack}"))
    }

    pub(super) fn usable_abi(&self, policy: &Policy) -> Result<u32> {
        let Some(shortfall) = self.shortfall() else { return Ok(self.landlock_abi.unwrap_or(1)) };
        let way_out = policy.wording().setting("unconfined-children");
        tracing::warn!("{shortfall}; {way_out} starts them anyway, with all of your rights");
        fail!(Unsupported, "{shortfall}")
    }
}

/// What came of starting children under a policy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChildTrial {
    /// Why they cannot start, and what to do about it, if they cannot.
    pub failure: Option<String>,
    /// Whether they got a private view.
    pub has_private_view: bool,
    /// Why not, and how to get one, if the policy wants one.
    pub lack_of_private_view: Option<String>,
    /// Why total memory and processes are only sampled, and how to make them exact. None if they are.
    pub lack_of_exact_limits: Option<String>,
    /// What does not work or hold for children here, one sentence each.
    pub caveats: Vec<String>,
}
