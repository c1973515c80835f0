//! Stops every child while the host itself is stopped.
//!
//! A child can wake itself, as with a timer that sends SIGCONT, and a stopped host enforces no limit. So
//! a process stays awake meanwhile. It continues the host at the deadline, or if a child runs at all.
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
/// A process stops only once it is scheduled, and may first finish a system call.
const SETTLING_LOOKS: u32 = 25;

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
            self.families.includes(pid)
                && *members.borrow_mut().entry(pid).or_insert_with(|| is_running(pid))
        };
        let pids = || Vec::from_iter(members.borrow().keys().copied());
        let stop_all = || lock(&self.processes).signal_all(Signal::STOP, is_to_stop);
        let alarm = stop_all().map_err(Into::into).and_then(|()| {
            let settled = settle(&pids());
            // A child may have woken and forked meanwhile. From here on, that shows in its CPU time.
            stop_all()?;
            start_alarm(pids(), settled, deadline)
        });
        let members = members.into_inner();
        let outcome = alarm.map(|_alarm| stop_host());
        // Children go before their parents, so that a shell does not find its job stopped.
        for (&pid, _) in members.iter().rev().filter(|(_, was_running)| **was_running) {
            self.signal_member(pid, Signal::CONT);
        }
        outcome
    }
}

fn is_running(pid: i32) -> bool {
    let stat = ProcessFolder::on_host(pid).and_then(|it| it.stat());
    !stat.is_ok_and(|it| it.is_stopped || it.is_zombie())
}

/// Waits a little for the processes to stop, and returns the CPU time that they have used.
fn settle(pids: &[i32]) -> u64 {
    for _ in 0..SETTLING_LOOKS {
        let (have_stopped, before) = (!pids.iter().copied().any(is_running), total_nanos(pids));
        std::thread::sleep(LOOK_INTERVAL);
        if have_stopped && before == total_nanos(pids) {
            break;
        }
    }
    total_nanos(pids)
}

fn total_nanos(pids: &[i32]) -> u64 {
    pids.iter().fold(0, |sum, &pid| sum.wrapping_add(cpu_nanos(pid)))
}

fn start_alarm(pids: Vec<i32>, settled: u64, deadline: Option<Instant>) -> io::Result<Resident> {
    let host = getpid();
    // SAFETY: it only makes system calls, and reads the clock.
    unsafe {
        Resident::start(c"lockgate-alarm", 0, Vec::new(), move |lifeline| {
            while !lifeline.closes_within(LOOK_INTERVAL) {
                if total_nanos(&pids) != settled || deadline.is_some_and(|it| Instant::now() >= it)
                {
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
