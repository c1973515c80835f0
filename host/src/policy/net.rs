//! Network grants.

use super::decide::Ruling;
use super::origin::{Origin, PolicyError};
use super::{Decision, Resolved};

#[derive(Clone, Debug)]
pub(crate) struct NetGrant {
    pub shown: String,
    pub origin: Origin,
}

impl NetGrant {
    pub(super) fn new(_: &str, origin: Origin) -> Result<Self, PolicyError> {
        Err(origin.error("network grants are not supported"))
    }
}

impl Resolved {
    pub(super) fn net(&self, _address: &str) -> Ruling<()> {
        Decision::deny("no net grant covers it").into()
    }
}
