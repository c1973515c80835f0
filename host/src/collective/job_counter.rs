//! A counter that all workers of all nodes share.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::group::{Remote, answer_of};
use crate::base::error::Result;
use crate::sync::Member;

pub(crate) struct JobCounter {
    name: String,
    /// The count, in a job of one node. In a larger job, node 0 keeps it instead.
    local: Arc<AtomicI64>,
    remote: Option<&'static dyn Remote>,
}

impl JobCounter {
    pub fn open(member: &Member, name: &str, remote: Option<&'static dyn Remote>) -> Result<Self> {
        let local =
            member.open(name, "a counter of the whole job".into(), 0, AtomicI64::default)?;
        Ok(Self { name: name.into(), local, remote })
    }

    /// Returns the value before the addition, which wraps.
    pub async fn add(&self, delta: i64) -> Result<i64> {
        match self.remote {
            Some(remote) => answer_of(remote.add(&self.name, delta), "counter", &self.name).await,
            None => Ok(self.local.fetch_add(delta, SeqCst)),
        }
    }
}
