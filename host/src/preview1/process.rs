//! Arguments, variables, clocks and random numbers.

use std::time::Duration;

use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::abi::nanoseconds;
use super::import::{ImportCall, ImportError, Memory, Reply};
use crate::bind::cancelled;

/// How many random bytes are made between two looks at the cancellation.
const RANDOM_CHUNK: usize = 1 << 20;

/// A worker is a thread, so the clock of its "process" is that thread's.
fn clock(id: u32) -> Result<ClockId, Errno> {
    match id {
        0 => Ok(ClockId::Realtime),
        1 => Ok(ClockId::Monotonic),
        2 | 3 => Ok(ClockId::ThreadCPUTime),
        _ => Err(Errno::INVAL),
    }
}

impl Memory<'_> {
    fn store_sizes(&mut self, strings: &[String], count: u32, bytes: u32) -> Reply {
        self.store_u32(count, strings.len())?;
        self.store_u32(bytes, strings.iter().map(|string| string.len() + 1).sum())
    }

    fn store_strings(&mut self, strings: &[String], mut pointer: u32, mut text: u32) -> Reply {
        for string in strings {
            self.store_u32(pointer, text as usize)?;
            self.store(text, &[string.as_bytes(), b"\0"].concat())?;
            pointer = pointer.checked_add(4).ok_or(Errno::FAULT)?;
            text = text.checked_add(string.len() as u32 + 1).ok_or(Errno::FAULT)?;
        }
        Ok(())
    }
}

impl ImportCall<'_> {
    pub fn args_sizes_get(&mut self, count: u32, bytes: u32) -> Reply {
        self.memory.store_sizes(&self.state.args, count, bytes)
    }

    pub fn args_get(&mut self, pointers: u32, text: u32) -> Reply {
        self.memory.store_strings(&self.state.args, pointers, text)
    }

    pub fn environ_sizes_get(&mut self, count: u32, bytes: u32) -> Reply {
        self.memory.store_sizes(&self.state.env, count, bytes)
    }

    pub fn environ_get(&mut self, pointers: u32, text: u32) -> Reply {
        self.memory.store_strings(&self.state.env, pointers, text)
    }

    pub(super) fn now(&self, id: u32) -> Result<Duration, Errno> {
        Ok(match clock(id)? {
            // The kernel's would tell how long the machine has been up. Go takes 0 for a broken clock.
            ClockId::Monotonic => self.state.epoch.elapsed() + Duration::from_nanos(1),
            other => Duration::from_nanos(nanoseconds(clock_gettime(other))),
        })
    }

    pub fn clock_time_get(&mut self, id: u32, _precision: u64, result: u32) -> Reply {
        self.memory.store_words(result, [self.now(id)?.as_nanos() as u64])
    }

    pub fn clock_res_get(&mut self, id: u32, result: u32) -> Reply {
        self.memory.store_words(result, [nanoseconds(clock_getres(clock(id)?))])
    }

    pub fn random_get(&mut self, buffer: u32, length: u32) -> Reply {
        let mut rest = self.memory.bytes_mut(buffer, length as usize)?;
        while !rest.is_empty() {
            if self.state.cancel.is_cancelled() {
                return Err(ImportError::Trap(cancelled()));
            }
            let wanted = rest.len().min(RANDOM_CHUNK);
            let count = rustix::io::retry_on_intr(|| {
                getrandom(&mut rest[..wanted], GetRandomFlags::empty())
            })?;
            rest = &mut rest[count..];
        }
        Ok(())
    }

    pub fn sched_yield(&mut self) -> Reply {
        std::thread::yield_now();
        Ok(())
    }

    pub fn proc_raise(&mut self, _signal: u32) -> Reply {
        Err(Errno::NOTSUP.into())
    }
}
