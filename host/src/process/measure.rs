//! A launcher's side of the total limits and the statistics.

use std::time::Instant;

use super::{ChildrenStats, Launcher, TotalLimit};
use crate::base::error::{Doing, Result, fail};
use crate::base::lock::lock;
use crate::policy::Policy;

impl Launcher {
    pub fn lower_totals_to(&self, policy: &Policy) {
        lock(&self.totals).lower_to(policy);
    }

    pub fn collect_stats(&self) {
        lock(&self.totals).wants_stats = true;
    }

    pub fn has_total_limit(&self) -> bool {
        lock(&self.totals).has_limit()
    }

    /// None where nothing is sampled.
    pub fn next_sample(&self) -> Option<Instant> {
        Some(lock(&self.meter).as_ref()?.next_sample)
    }

    /// Takes a sample, if any are taken, and returns the limit that the children have passed.
    pub fn sample(&self) -> Option<TotalLimit> {
        let (tracking, totals) = (self.tracking()?, lock(&self.totals).clone());
        lock(&self.meter).as_mut()?.check(&totals, &tracking)
    }

    /// Kills every child and descendant, and lets no more start in the jails that exist.
    pub fn kill_all(&self) {
        if let Some(tracking) = self.tracking() {
            tracking.jails().iter().for_each(|jail| jail.close());
            tracking.kill_all(|pid| tracking.families.includes(pid));
        }
    }

    /// Gives later children the whole budgets again, once those that passed a limit have been ended.
    pub fn forgive(&self) {
        let (Some(tracking), totals) = (self.tracking(), lock(&self.totals).clone()) else {
            return;
        };
        tracking.jails().iter().for_each(|jail| jail.free_memory());
        lock(&self.meter).iter_mut().for_each(|meter| meter.forgive(&totals, &tracking));
    }

    /// What the children have used so far. Only a sample sees those that still run.
    pub fn stats(&self) -> ChildrenStats {
        let mut stats = lock(&self.meter).as_ref().map(|it| it.stats.clone()).unwrap_or_default();
        stats.cpu_time = stats.cpu_time.max(self.spent.cpu_time());
        stats.bytes_written = stats.bytes_written.max(self.spent.written());
        stats
    }

    /// The kernel applies `pids.max` to a fork, but not to a process that enters.
    pub(super) fn check_room_in_cgroup(&self) -> Result<()> {
        let Some(limit) = lock(&self.totals).processes else { return Ok(()) };
        let Some(cgroup) = self.tracking().and_then(|it| it.cgroup.clone()) else { return Ok(()) };
        if cgroup.processes().doing("cannot read pids.current")? >= limit {
            fail!(
                LimitExceeded,
                "the children have {limit} processes already, which is their {}",
                TotalLimit::Processes
            );
        }
        Ok(())
    }
}
