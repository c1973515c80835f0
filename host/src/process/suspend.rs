//! Stops every child while the host itself is stopped.
//!
//! A child can wake itself, as with a timer that sends SIGCONT, and a stopped host enforces no limit. So
//! a process stays awake meanwhile. It continues the host at the deadline, or if a child keeps running.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use nix::libc;
use rustix::process::{Signal, getpid, kill_process};

use super::Tracking;
use crate::base::lock::lock;
use crate::confine::raw::syscall;
use crate::confine::{ProcessFolder, Resident};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// A stopped process may first finish a system call, so children may have run at this many looks.
const LOOKS_FORGIVEN: u32 = 5;

impl Tracking {
    pub fn while_stopped(
        &self,
        deadline: Option<Instant>,
        stop_host: impl FnOnce(),
    ) -> io::Result<()> {
        let _no_starts = self.starts.write().unwrap_or_else(PoisonError::into_inner);
        // For each process, whether it was running.
        let members = RefCell::new(BTreeMap::new());
        let is_to_stop = |pid| {
            let is_running = || {
                !ProcessFolder::on_host(pid).and_then(|it| it.stat()).is_ok_and(|it| it.is_stopped)
            };
            self.families.includes(pid)
                && *members.borrow_mut().entry(pid).or_insert_with(is_running)
        };
        let stopped = lock(&self.processes).signal_all(Signal::STOP, is_to_stop);
        let members = members.into_inner();
        let alarm = stopped
            .map_err(Into::into)
            .and_then(|()| start_alarm(members.keys().copied().collect(), deadline));
        let outcome = alarm.map(|_alarm| stop_host());
        // Children go before their parents, so that a shell does not find its job stopped.
        for (&pid, _) in members.iter().rev().filter(|(_, was_running)| **was_running) {
            self.signal_member(pid, Signal::CONT);
        }
        outcome
    }
}

fn start_alarm(pids: Vec<i32>, deadline: Option<Instant>) -> io::Result<Resident> {
    let host = getpid();
    let used = move || pids.iter().fold(0u64, |sum, &pid| sum.wrapping_add(cpu_nanos(pid)));
    // SAFETY: it only makes system calls, and reads the clock.
    unsafe {
        Resident::start(c"lockgate-alarm", 0, Vec::new(), move |lifeline| {
            let (mut last, mut changes) = (used(), 0u32);
            while !lifeline.closes_within(LOOK_INTERVAL) {
                let now = used();
                changes = changes.saturating_add((now != std::mem::replace(&mut last, now)).into());
                if changes > LOOKS_FORGIVEN || deadline.is_some_and(|it| Instant::now() >= it) {
                    // It is sent again at each look, in case the host had not stopped yet.
                    let _ = kill_process(host, Signal::CONT);
                }
            }
            0
        })
    }
}

/// Zero for a process that has gone.
fn cpu_nanos(pid: i32) -> u64 {
    /// The kernel's `CPUCLOCK_SCHED`.
    const EXACT_TIME: i32 = 2;
    let clock = !pid << 3 | EXACT_TIME;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes that struct.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}
