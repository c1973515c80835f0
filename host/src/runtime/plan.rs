//! What a run consists of, as its supervisor and its workers see it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::guest::Guest;
use crate::base::error::{Error, ErrorKind};
use crate::embed::GuestOptions;
use crate::policy::Policy;
use crate::team::Team;

pub(super) struct Plan {
    pub groups: Vec<Group>,
    pub team: HaltOnDrop,
    pub options: GuestOptions,
    pub cancel_fd: Option<Arc<OwnedFd>>,
    pub keep_going: bool,
    pub pin: bool,
}

/// The workers of one component.
#[derive(Clone)]
pub(super) struct Group {
    pub guest: Guest,
    pub policy: Policy,
    pub count: u32,
    pub args: Vec<String>,
}

/// Releases native members however the run ends, also if it never starts.
pub(super) struct HaltOnDrop(pub Team);

impl Drop for HaltOnDrop {
    fn drop(&mut self) {
        self.0.objects.halt(Error::new(ErrorKind::Closed, "the run has ended"));
    }
}
