//! What can be learned of a worker, and done to it, from outside its thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::libc;
use wasmtime::Engine;

use super::control::Control;
use super::parking::Parking;
use super::report::WorkerStats;
use crate::base::usage::{Tally, Usage};
use crate::memory::Alarm;
use crate::runtime::guest::Guest;
use crate::wait::SleepMeter;

pub(super) struct Probe {
    pub alarm: Arc<Alarm>,
    pub memory_used: Arc<Tally>,
    /// Present if the guest has no interrupt checks. Otherwise the engine's epoch interrupts it.
    pub parking: Option<Arc<Parking>>,
    engine: Engine,
    usage: Arc<Usage>,
    clocks: OnceLock<(CpuClock, SleepMeter)>,
    is_cleaning_up: AtomicBool,
}

impl Probe {
    pub fn new(guest: &Guest, control: &Arc<Control>, usage: Arc<Usage>) -> Self {
        let engine = guest.runtime.engine().clone();
        let has_checks = guest.runtime.settings().has_interrupt_checks();
        let parking = (!has_checks).then(|| Arc::new(Parking::new(guest.code.text())));
        let (own_engine, control) = (engine.clone(), control.clone());
        let alarm = match parking.clone() {
            None => Alarm::new(move || own_engine.increment_epoch()),
            Some(parking) => Alarm::new(move || {
                parking.request_on_return();
                let _ = control.alarm_bell.as_ref().map(|bell| bell.write(1));
            }),
        };
        let (memory_used, clocks, is_cleaning_up) = Default::default();
        Self { alarm, memory_used, parking, engine, usage, clocks, is_cleaning_up }
    }

    /// Tries once to stop the guest's code. It takes no lock.
    pub fn interrupt(&self) {
        match &self.parking {
            Some(parking) => parking.request(),
            None => self.engine.increment_epoch(),
        }
    }

    pub fn attach_to_this_thread(&self) {
        self.clocks.get_or_init(|| (CpuClock::of_this_thread(), SleepMeter::of_this_thread()));
    }

    pub fn note_guest_has_ended(&self) {
        self.is_cleaning_up.store(true, SeqCst);
    }

    pub fn has_guest_ended(&self) -> bool {
        self.is_cleaning_up.load(SeqCst)
    }

    /// The CPU time is known only while the thread lives.
    pub fn stats(&self) -> WorkerStats {
        let clocks = self.clocks.get();
        WorkerStats {
            cpu_time: clocks.map(|(cpu, _)| cpu.read()).unwrap_or_default(),
            waiting_time: clocks.map(|(_, sleep)| sleep.total()).unwrap_or_default(),
            peak_memory: self.memory_used.get(),
            bytes_read: self.usage.bytes_read.get(),
            bytes_mapped: self.usage.bytes_mapped.get(),
            bytes_written: self.usage.bytes_written.get(),
            child_cpu_time: Duration::from_micros(self.usage.child_cpu_micros.get()),
            stopped_while: None,
            stack: None,
        }
    }
}

struct CpuClock(libc::clockid_t);

#[expect(unsafe_code)]
impl CpuClock {
    fn of_this_thread() -> Self {
        let mut clock = libc::CLOCK_THREAD_CPUTIME_ID;
        // SAFETY: this thread is alive, and the pointer is to a live value.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        Self(clock)
    }

    fn read(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a live value, which a failure leaves as it is.
        unsafe { libc::clock_gettime(self.0, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
