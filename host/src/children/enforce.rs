//! Ends or stops children for a cause that comes from outside them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::started::{CutShort, Started};
use super::{Children, JobControl};
use crate::base::lock::lock;

/// How long children have to clean up after the command's SIGINT or SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_POLLING: Duration = Duration::from_millis(5);

impl Children {
    /// Ends the children whose time is up, or that have passed a total. Returns when it must be called again.
    pub(super) fn enforce(&self) -> Option<Instant> {
        let next_sample = self.sample_if_due();
        let grace_end = self.grace_end();
        let now = Instant::now();
        let all = self.all();
        let deadline = |child: &Started| child.deadline.filter(|_| !child.process.has_exited());
        let is_late = |child: &&Arc<Started>| deadline(child).is_some_and(|it| it <= now);
        self.cut_short(&Vec::from_iter(all.iter().filter(is_late).cloned()), CutShort::TimedOut);
        if grace_end.is_some_and(|end| end <= now) {
            self.cut_short(&all, CutShort::Cancelled);
            self.0.given_up.cancel();
        }
        all.iter()
            .filter_map(|child| child.deadline)
            .chain(grace_end)
            .filter(|&it| it > now)
            .chain(next_sample)
            .min()
    }

    /// Completes once the children have been ended for good.
    pub async fn given_up(&self) {
        self.0.given_up.cancelled().await;
    }

    /// Ends `children`, and tells those who wait for them why.
    pub fn cut_short(&self, children: &[Arc<Started>], cause: CutShort) {
        children.iter().for_each(|child| _ = child.cut_short.set(cause));
        self.end_these(children);
    }

    /// When the children's time to clean up ends, if the command has been interrupted. The first caller
    /// passes the signal on.
    pub(super) fn grace_end(&self) -> Option<Instant> {
        let oversight = self.0.oversight.get()?;
        let signal = oversight.job_control.as_ref()?.interruption()?;
        Some(*self.0.grace_end.get_or_init(|| {
            lock(&self.0.register).is_closed = true;
            self.0.launcher.signal_all(signal);
            let end = Instant::now() + GRACE;
            oversight.deadline.map_or(end, |deadline| deadline.min(end))
        }))
    }

    /// After an interruption, waits until the children have gone or their time is up.
    pub(super) fn await_clean_up(&self) {
        let Some(end) = self.grace_end() else { return };
        let is_running = |child: &Arc<Started>| child.process.has_living_members();
        while Instant::now() < end && self.all().iter().any(is_running) {
            std::thread::sleep(GRACE_POLLING);
        }
    }

    /// Stops the children and this process, until it is continued.
    pub(super) fn suspend(&self, control: &JobControl) {
        let of_run = self.0.oversight.get().and_then(|it| it.deadline);
        let deadline = self.grace_end().or(of_run);
        if let Err(error) = self.0.launcher.while_stopped(deadline, || control.stop_process()) {
            control.forget_stop();
            tracing::warn!("cannot stop the children, so the run goes on: {error}");
        }
    }
}
