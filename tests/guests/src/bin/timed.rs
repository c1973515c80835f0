//! The Lockgate side of the benchmarks. Each scenario prints its nanoseconds and a checksum.

use std::hint::black_box;
use std::io::{self, Read};

use lockgate_guest::collective::{Group, Operation};
use lockgate_guest::process::{Command, Stdio};
use lockgate_guest::sync::{Barrier, Channel, RwLock};
use lockgate_guest::{Blob, BlobWriter, Loader, Result, team};
use lockgate_test_guests::{arg, scenarios, sum_words, timed};

scenarios!(load, map, share, share_blob, spawn, pipe, lock, barrier, channel, reduce, idle);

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

/// The host measures at the first crossing, and at the one that `report` makes.
fn while_measured(hold: impl FnOnce(&dyn Fn(&[u8]) -> Result<()>) -> Result<()>) -> Result<()> {
    let host = Barrier::open("host", team::worker().count + 1)?;
    host.wait()?;
    host.wait()?;
    hold(&|bytes| {
        host.exchange(&sum_words(bytes).to_le_bytes()).and_then(|_| host.wait()).map(drop)
    })
}

fn share() -> Result<()> {
    let (file, size) = (Loader::open(&arg::<String>(1), 8)?, arg(2));
    let get = if arg(3) { Loader::map } else { Loader::load };
    while_measured(|report| report(&get(&file, 0, size)?))
}

fn share_blob() -> Result<()> {
    let (file, size) = (Loader::open(&arg::<String>(1), 8)?, arg(2));
    while_measured(|report| {
        if team::worker().index == 0 {
            let mut writer = BlobWriter::create("table")?;
            io::copy(&mut file.into_cursor().take(size), &mut writer)?;
            writer.seal()?;
        }
        let blob = Blob::open("table")?;
        if arg(3) {
            return report(blob.map()?);
        }
        let mut copy = vec![0; size as usize];
        blob.load_into(0, &mut copy)?;
        report(&copy)
    })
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

fn barrier() -> Result<()> {
    let barrier = Barrier::open("b", team::worker().count)?;
    let cross = || (0..arg::<u32>(1)).try_fold(0, |done, _| barrier.wait().map(|_| done + 1));
    barrier.wait()?;
    if team::worker().index == 0 { timed(cross) } else { cross().map(drop) }
}

fn channel() -> Result<()> {
    let (channel, count, batch) = (Channel::open("c", 1024, 1)?, arg::<u32>(1), arg::<u32>(2));
    Barrier::open("b", 2)?.wait()?;
    if team::worker().index == 1 {
        let messages = vec![[1; 64]; batch as usize];
        (0..count / batch).try_for_each(|_| match &messages[..] {
            [single] => channel.send(single),
            _ => channel.send_batch(black_box(&messages)),
        })?;
        return channel.finish();
    }
    let bytes_received = || match batch {
        1 => Ok(channel.receive()?.map(|message| message.len() as u64)),
        _ => Ok(channel.receive_batch(batch)?.map(|it| it.iter().map(|it| it.len() as u64).sum())),
    };
    timed(|| std::iter::from_fn(|| bytes_received().transpose()).sum())
}

fn reduce() -> Result<()> {
    let (group, mut numbers, rounds) = (Group::open("g")?, vec![0f32; arg(1)], arg::<u32>(2));
    let mut reduce = |rounds: u32| {
        (0..rounds).try_fold(0, |checksum, _| {
            numbers[0] = group.rank() as f32 + 1.0;
            group.all_reduce(Operation::Sum, &mut numbers).map(|()| checksum + numbers[0] as u64)
        })
    };
    reduce(rounds / 10)?;
    if group.rank() == 0 { timed(|| reduce(rounds)) } else { reduce(rounds).map(drop) }
}

fn idle() -> Result<()> {
    let host = Barrier::open("host", team::worker().count + 1)?;
    host.wait()?;
    host.wait().map(drop)
}
