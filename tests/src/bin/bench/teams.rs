use std::thread;

use lockgate::Policy;

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, timed};
use crate::native;

const LOCKS: u32 = 500_000;

fn scenario(name: &str, workers: u32, times: u32) -> impl Fn() -> Sample + use<> {
    timed(Policy::builder(), workers, &[name, &times.to_string()])
}

fn nanoseconds_each(seconds: f64) -> f64 {
    seconds * 1e9 / f64::from(LOCKS)
}

pub fn lock_vs_pthread(_: &Inputs) -> Finding {
    compare(11, scenario("lock", 1, LOCKS), || native::rwlock(LOCKS))
        .finding("ns", nanoseconds_each)
}

pub fn barrier_vs_pthread(parties: u32) -> Finding {
    let rounds = 40_000 / parties;
    compare(15, scenario("barrier", parties, rounds), || native::barrier(parties, rounds))
        .finding("µs a round", |seconds| seconds * 1e6 / f64::from(rounds))
}

/// Messages of 64 bytes, through room for 1024. Lockgate moves `batch` of them in each call.
pub fn channel_vs_crossbeam(batch: u32) -> Finding {
    const MESSAGES: u32 = 640_000;
    let crossbeam = || {
        let (sender, receiver) = crossbeam_channel::bounded(1024);
        thread::spawn(move || (0..MESSAGES).try_for_each(|_| sender.send(vec![1u8; 64])));
        Sample::of(|| receiver.iter().map(|message| message.len() as u64).sum())
    };
    let args = ["channel", &MESSAGES.to_string(), &batch.to_string()];
    compare(11, timed(Policy::builder(), 2, &args), crossbeam)
        .finding("million messages a second", |seconds| f64::from(MESSAGES) / seconds / 1e6)
}
