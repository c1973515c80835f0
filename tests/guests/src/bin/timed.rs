//! The Lockgate side of the benchmarks. Each scenario prints its nanoseconds and a checksum.

use std::hint::black_box;
use std::io::Read;

use lockgate_guest::process::{Command, Stdio};
use lockgate_guest::sync::{Barrier, Channel, RwLock};
use lockgate_guest::{Loader, Result, team};
use lockgate_test_guests::{arg, raw, scenarios, sum_words, timed};

scenarios!(load, map, share, spawn, pipe, lock, empty_calls, barrier, channel, idle);

fn load() -> Result<()> {
    let file = Loader::open(&arg::<String>(1), 4096)?;
    let mut buffer = file.load(0, arg(2))?;
    timed(|| {
        (0..file.size()).step_by(buffer.len()).try_fold(0u64, |sum, offset| {
            file.load_into(offset, &mut buffer)?;
            Ok(sum.wrapping_add(sum_words(&buffer[buffer.len() - 8..])))
        })
    })
}

fn map() -> Result<()> {
    timed(|| {
        let file = Loader::open(&arg::<String>(1), 8)?;
        let bytes = file.map(0, file.size() as usize)?;
        Ok(sum_words(&bytes))
    })
}

/// The host measures at the first and the third crossing.
fn share() -> Result<()> {
    let host = Barrier::open("host", team::worker().count + 1)?;
    let file = Loader::open(&arg::<String>(1), 8)?;
    host.wait()?;
    host.wait()?;
    let bytes = file.map(0, file.size() as usize)?;
    host.exchange(&sum_words(&bytes).to_le_bytes())?;
    host.wait().map(drop)
}

fn spawn() -> Result<()> {
    let ballast = Vec::from_iter((0..arg::<u32>(2)).map(|_| vec![1u8; 1 << 30]));
    let run = || Command::new("true").status().map(|status| u64::from(status.success()));
    run()?;
    timed(|| (0..arg::<u32>(1)).map(|_| run()).sum::<Result<_>>())?;
    black_box(ballast);
    Ok(())
}

fn pipe() -> Result<()> {
    let mut buffer = vec![1; 64 << 10];
    timed(|| {
        let mut cat = Command::new("cat").arg(arg::<String>(1)).stdout(Stdio::piped()).spawn()?;
        let (mut output, mut total) = (cat.stdout.take().unwrap(), 0);
        while let count @ 1.. = output.read(&mut buffer)? {
            total += count as u64;
        }
        cat.wait().map(|_| total)
    })
}

fn lock() -> Result<()> {
    let mut lock = RwLock::open("l", 0)?;
    timed(|| (0..arg::<u32>(1)).try_fold(0, |done, _| lock.write().map(|_guard| done + 1)))
}

/// Unlocking a handle that is not locked does nothing, and returns nothing.
fn empty_calls() -> Result<()> {
    let lock = raw::sync::RwLock::open("l", 0).unwrap();
    timed(|| {
        Ok((0..arg::<u32>(1)).fold(0, |done, _| {
            lock.unlock();
            lock.unlock();
            done + 1
        }))
    })
}

fn barrier() -> Result<()> {
    let barrier = Barrier::open("b", team::worker().count)?;
    let cross = || (0..arg::<u32>(1)).try_fold(0, |done, _| barrier.wait().map(|_| done + 1));
    barrier.wait()?;
    if team::worker().index == 0 { timed(cross) } else { cross().map(drop) }
}

fn channel() -> Result<()> {
    let channel = Channel::open("c", 1024, 1)?;
    Barrier::open("b", 2)?.wait()?;
    if team::worker().index == 1 {
        (0..arg::<u32>(1)).try_for_each(|_| channel.send(&[1; 64]))?;
        return channel.finish();
    }
    let messages = || std::iter::from_fn(|| channel.receive().transpose());
    timed(|| messages().map(|message| Ok(message?.len() as u64)).sum())
}

fn idle() -> Result<()> {
    let host = Barrier::open("host", team::worker().count + 1)?;
    host.wait()?;
    host.wait().map(drop)
}
