//! What the layers above confinement add to each jail: a way out to the network, and a watcher.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::base::error::Result;
use crate::bind::Setup;
use crate::confine::{Connector, Extras, Syscall};
use crate::gate::Gate;
use crate::net::Egress;
use crate::policy::{Policy, Rule};
use crate::team::Resources;
use crate::watch::Watcher;

pub(super) struct Source {
    team: Arc<Resources>,
    watches: bool,
}

impl Source {
    pub fn new(setup: &Setup) -> Self {
        Self { team: setup.team.resources.clone(), watches: setup.watch_children }
    }

    pub fn for_jail(&self, gate: &Gate, policy: &Policy, rule: &Arc<Rule>) -> Result<Extras> {
        let mut extras = Extras::default();
        if let Some(egress) = Egress::new(gate, rule, &self.team.network, self.watches)? {
            extras.variables = egress.variables();
            extras.connector = Some(egress);
        }
        if self.watches {
            extras.handlers.push(Arc::new(Watcher::new(policy, rule, gate.auditor())));
        }
        Ok(extras)
    }
}

impl Connector for Egress {
    fn connect(&self, call: &Syscall, to: SocketAddr) -> nix::Result<OwnedFd> {
        self.connect_for(call.pid, to, || call.is_waiting())
    }
}
