//! Stands in for `mpi` in a build without it, where no link can exist.

use std::time::Duration;

use super::Node;
use crate::base::error::{Result, fail};
use crate::collective::Remote;
use crate::policy::Policy;

pub(super) enum Link {}

impl Link {
    pub fn start(_: u32) -> Result<(&'static Self, Node)> {
        fail!(
            Unsupported,
            "this Lockgate was built without MPI: build it with `make build MPI=1`, or with the `mpi` feature"
        )
    }

    pub fn remote() -> Option<&'static dyn Remote> {
        None
    }

    pub fn check_out_of_reach(&self, _: &Policy) -> Result<()> {
        match *self {}
    }

    pub fn finish(&self, _: u8, _: Option<Duration>) {
        match *self {}
    }
}
