//! Passes what the watcher finds to the auditor: each distinct request once, and the first failure.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use crate::base::lock::lock;
use crate::gate::{Auditor, Circumstances};
use crate::policy::{Decision, Request};

/// After this many distinct requests it forgets them all, and may report some a second time.
const MAX_REMEMBERED: usize = 1 << 16;

pub(super) struct Reporter {
    auditor: Arc<Auditor>,
    /// Hashes of what has been recorded.
    recorded: Mutex<HashSet<u64>>,
    hasher: RandomState,
    has_reported_gap: AtomicBool,
}

impl Reporter {
    pub fn new(auditor: &Arc<Auditor>) -> Self {
        Self {
            auditor: auditor.clone(),
            recorded: Mutex::default(),
            hasher: RandomState::new(),
            has_reported_gap: false.into(),
        }
    }

    pub fn decision(
        &self,
        request: Request,
        decision: &Decision,
        circumstances: Circumstances,
    ) -> io::Result<()> {
        let Circumstances { child, operation, real_path } = &circumstances;
        let program = child.as_ref().map(|child| &child.program);
        let hash =
            self.hasher.hash_one((program, &request, &decision.reason, operation, real_path));
        if lock(&self.recorded).contains(&hash) {
            return Ok(());
        }
        let sent = self.auditor.record_decision(decision, || (request, circumstances));
        sent.map_err(|error| {
            io::Error::other(format!("the audit log cannot be written: {error}"))
        })?;
        let mut recorded = lock(&self.recorded);
        if recorded.len() >= MAX_REMEMBERED {
            recorded.clear();
        }
        recorded.insert(hash);
        Ok(())
    }

    /// A child chooses how many of its calls fail, so only the first is reported.
    pub fn gap(&self, cause: impl fmt::Display) {
        if !self.has_reported_gap.swap(true, Relaxed) {
            self.auditor.record_gap(format_args!("cannot watch a child: {cause}"));
        }
    }
}
