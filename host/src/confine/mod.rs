//! What the kernel enforces on children: Landlock for paths and signals, seccomp for the rest.

mod broker;
mod filter;
mod jail;
mod kernel;
mod metadata;

pub(crate) use broker::Broker;
pub(crate) use filter::Filter;
pub(crate) use jail::{Jail, Profile};
pub(crate) use kernel::drop_privileges;

/// The first Landlock ABI that scopes signals: Linux 6.12.
const REQUIRED_ABI: u32 = 6;

/// What this kernel can enforce on children.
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
        let lack = match self.landlock_abi {
            None => "Landlock is not enabled".into(),
            Some(abi) if abi < REQUIRED_ABI => format!("its Landlock ABI is {abi}"),
            Some(_) if !self.seccomp => "seccomp notification is not available".into(),
            Some(_) => return None,
        };
        Some(format!(
            "this kernel cannot confine children: {lack}; that needs seccomp and Landlock ABI {REQUIRED_ABI} (Linux 6.12)"
        ))
    }
}
