//! What the layers above confinement add to each jail: a way out to the network, and a watcher.

use std::sync::Arc;

use super::ParentSettings;
use crate::base::error::Result;
use crate::confine::Extras;
use crate::policy::{Policy, Rule};
use crate::watch::Watcher;

pub(super) fn for_jail(
    parent: &ParentSettings,
    policy: &Policy,
    rule: &Arc<Rule>,
) -> Result<Extras> {
    let ParentSettings { gate, network, watches_children, .. } = parent;
    let mut extras = Extras { shares_signals: parent.shares_signals, ..Extras::default() };
    let hears_of_connections = *watches_children || parent.asks_about_connections;
    network.add_to(&mut extras, gate, policy, rule, hears_of_connections)?;
    if *watches_children {
        extras.handlers.push(Arc::new(Watcher::new(policy, rule, gate.auditor())));
    }
    Ok(extras)
}
