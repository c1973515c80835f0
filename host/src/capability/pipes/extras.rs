//! What the layers above confinement add to each jail.

use std::sync::Arc;

use crate::base::error::Result;
use crate::bind::Setup;
use crate::confine::Extras;
use crate::gate::Gate;
use crate::policy::{Policy, Rule};

pub(super) struct Source;

impl Source {
    pub fn new(_: &Setup) -> Self {
        Self
    }

    pub fn for_jail(&self, _: &Gate, _: &Policy, _: &Arc<Rule>) -> Result<Extras> {
        Ok(Extras::default())
    }
}
