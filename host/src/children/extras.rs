//! What the layers above confinement add to each jail: a way out to the network, and a watcher.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::ParentSettings;
use crate::base::error::Result;
use crate::confine::{Connector, Extras, Syscall};
use crate::net::Egress;
use crate::policy::{Policy, Rule};
use crate::watch::Watcher;

pub(super) fn for_jail(
    parent: &ParentSettings,
    policy: &Policy,
    rule: &Arc<Rule>,
) -> Result<Extras> {
    let ParentSettings { gate, network, watches_children, .. } = parent;
    let mut extras = Extras::default();
    if let Some(egress) = Egress::new(gate, rule, network, *watches_children)? {
        extras.variables = egress.variables();
        extras.connector = Some(egress);
    }
    if *watches_children {
        extras.handlers.push(Arc::new(Watcher::new(policy, rule, gate.auditor())));
    }
    Ok(extras)
}

impl Connector for Egress {
    fn connect(&self, call: &Syscall, to: SocketAddr) -> nix::Result<OwnedFd> {
        self.connect_for(call.pid, to, || call.is_waiting())
    }
}
