//! The jails of one parent. Each is kept for later children, since making one costs several spawns.

use std::collections::HashSet;
use std::sync::Arc;

use crate::base::error::Result;
use crate::policy::{Policy, Rule};
use crate::process::PreparedJail;

/// Each approved command has a rule, and so a jail, of its own. Only the latest keep theirs while idle.
const MAX_APPROVED: usize = 4;

/// The one that was used last is last.
#[derive(Default)]
pub(super) struct Jails(Vec<Arc<PreparedJail>>);

impl Jails {
    /// The jail for a child of `rule`. If the rule has none that still serves, `make` is given the one
    /// that it had, so that the new one can take over its private folders.
    pub fn get(
        &mut self,
        policy: &Policy,
        rule: &Rule,
        make: impl FnOnce(Option<&PreparedJail>) -> Result<PreparedJail>,
    ) -> Result<Arc<PreparedJail>> {
        let latest = self.0.iter().rposition(|jail| jail.rule().id == rule.id);
        let jail = match latest {
            Some(index) if self.0[index].serves(policy) => self.0.remove(index),
            _ => make(latest.map(|index| &*self.0[index]))?.into(),
        };
        self.0.push(jail.clone());
        self.drop_needless();
        Ok(jail)
    }

    /// Among them is every jail that still has a child.
    pub fn all(&self) -> &[Arc<PreparedJail>] {
        &self.0
    }

    fn drop_needless(&mut self) {
        let (mut later_rules, mut later_approved) = (HashSet::new(), 0);
        for index in (0..self.0.len()).rev() {
            let rule = self.0[index].rule();
            let is_replaced = !later_rules.insert(rule.id);
            later_approved += usize::from(rule.is_approved());
            let is_too_old = rule.is_approved() && later_approved > MAX_APPROVED;
            if (is_replaced || is_too_old) && Arc::strong_count(&self.0[index]) == 1 {
                self.0.remove(index);
            }
        }
    }
}
