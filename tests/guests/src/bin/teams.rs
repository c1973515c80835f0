use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use lockgate_guest::sync::{Barrier, Channel, Counter, RwLock, Semaphore, WaitGroup};
use lockgate_guest::{ErrorKind, Result, cpu, team};
use lockgate_test_guests::{arg, assert_fails, pause, scenarios};

scenarios!(
    rounds,
    reset,
    readers_and_writers,
    queued_readers,
    no_starvation,
    wait_group,
    channel,
    racing_timeouts,
    bad_counts,
    deserter,
    wait_for_ever,
    chatter,
    whose_stdin,
    shares,
    where_am_i,
    fill_queue,
);

const BRIEF: Duration = Duration::from_millis(30);

fn me() -> u32 {
    team::worker().index
}

fn everyone() -> Result<Barrier> {
    Barrier::open("everyone", team::worker().count)
}

fn rounds() -> Result<()> {
    let (barrier, workers) = (everyone()?, i64::from(team::worker().count));
    let (arrivals, leaders) = (Counter::open("arrivals")?, Counter::open("leaders")?);
    for round in 1..=arg(1) {
        arrivals.add(1);
        leaders.add(barrier.wait()?.into());
        assert_eq!(arrivals.add(0), round * workers, "somebody crossed early");
        let brought = barrier.exchange(&me().to_le_bytes())?;
        assert!(brought.iter().zip(0u32..).all(|(bytes, index)| *bytes == index.to_le_bytes()));
        assert_eq!((brought.len() as i64, leaders.add(0)), (workers, round));
        barrier.wait()?;
    }
    Ok(())
}

fn reset() -> Result<()> {
    let (too_many, released) = (Barrier::open("three", 3)?, Semaphore::open("released", 0)?);
    if me() == 0 {
        assert_fails!(too_many.wait(), Broken);
        released.post(1)?;
    } else {
        while released.wait_timeout(BRIEF).is_err() {
            too_many.reset(2)?;
        }
    }
    everyone()?.wait()?;
    too_many.wait().map(drop)
}

fn readers_and_writers() -> Result<()> {
    let (step, mut lock, mut second) = (everyone()?, RwLock::open("l", 1)?, RwLock::open("l", 1)?);
    let shared = lock.read()?;
    step.wait()?;
    if me() == 0 {
        step.wait()?;
        // A queued writer holds back new readers.
        while second.read_timeout(Duration::ZERO).is_ok() {}
        assert_eq!(shared.get(0, 1)?, [0]);
        drop(shared);
        step.wait()?;
        assert_fails!(lock.read_timeout(BRIEF), TimedOut);
        step.wait()?;
        assert_eq!(lock.read()?.get(0, 1)?, [2]);
    } else {
        drop(shared);
        assert_fails!(lock.write_timeout(BRIEF), TimedOut);
        step.wait()?;
        let mut alone = lock.write()?;
        alone.set(0, &[1])?;
        step.wait()?;
        step.wait()?;
        sleep(BRIEF);
        alone.set(0, &[2])?;
        assert_fails!(alone.set(1, &[2]), OutOfRange);
    }
    Ok(())
}

fn queued_readers() -> Result<()> {
    let mut lock = RwLock::open("l", 0)?;
    if me() == 0 {
        let _alone = lock.write()?;
        everyone()?.wait()?;
        sleep(5 * BRIEF);
        return Ok(());
    }
    everyone()?.wait()?;
    let _shared = lock.read()?;
    Barrier::open("readers", 5)?.wait().map(drop)
}

/// Worker 0 wants one mode, while the others keep the lock busy in the opposite one until it has had it.
fn no_starvation() -> Result<()> {
    let (mut lock, served) = (RwLock::open("l", 0)?, Counter::open("served")?);
    let mut hold = |writing: bool| {
        let linger = || sleep(Duration::from_millis(1));
        if writing {
            lock.write().map(|_guard| linger())
        } else {
            lock.read().map(|_guard| linger())
        }
    };
    everyone()?.wait()?;
    while served.add(0) < 20 {
        hold(arg::<bool>(1) == (me() == 0))?;
        served.add((me() == 0).into());
    }
    Ok(())
}

fn wait_group() -> Result<()> {
    let (group, work) = (WaitGroup::open("g", 3)?, Counter::open("work")?);
    if me() > 0 {
        work.add(1);
        return group.done();
    }
    group.wait()?;
    assert_eq!((work.add(0), group.count()), (3, 0));
    group.done()?;
    assert_fails!(group.wait_timeout(BRIEF), TimedOut);
    group.add(1)?;
    group.wait()?;
    group.add(5)?;
    group.clear()?;
    group.wait()
}

/// Workers 0 and 1 send 1 to 1000 each, and 2 and 3 receive.
fn channel() -> Result<()> {
    let (channel, sum) = (Channel::open("c", 4, 2)?, Counter::open("sum")?);
    if me() < 2 {
        (1..=1000i64).try_for_each(|number| channel.send(&number.to_le_bytes()))?;
        channel.finish()?;
        assert_fails!(channel.send(b""), Closed);
    } else {
        while let Some(message) = channel.receive()? {
            sum.add(i64::from_le_bytes(message.try_into().unwrap()));
        }
    }
    if everyone()?.wait()? {
        assert_eq!(sum.add(0), 1000 * 1001);
        let aborted = Channel::open("aborted", 1, 1)?;
        aborted.send(b"")?;
        assert_fails!(aborted.send_timeout(b"", BRIEF), TimedOut);
        aborted.close()?;
        assert_fails!(aborted.receive(), Closed);
    }
    Ok(())
}

fn racing_timeouts() -> Result<()> {
    const EACH: u32 = 3000;
    let (permits, channel) = (Semaphore::open("s", 0)?, Channel::open("c", 1, 1)?);
    let mut timeouts = (0..).map(|turn: u64| Duration::from_nanos(1 + turn * 7919 % 60_000));
    let mut persist = |attempt: &dyn Fn(Duration) -> Result<()>| loop {
        match attempt(timeouts.next().unwrap()) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            settled => return settled,
        }
    };
    for number in (0..EACH).map(u32::to_le_bytes) {
        if me() == 0 {
            permits.post(1)?;
            persist(&|timeout| channel.send_timeout(&number, timeout))?;
        } else if me() == 1 {
            persist(&|timeout| permits.wait_timeout(timeout))?;
            persist(&|timeout| {
                channel.receive_timeout(timeout).map(|got| assert_eq!(got.unwrap(), number))
            })?;
        }
    }
    everyone()?.wait()?;
    assert!(!permits.try_wait()?);
    assert_fails!(channel.receive_timeout(Duration::ZERO), TimedOut);
    Ok(())
}

fn bad_counts() -> Result<()> {
    assert_fails!(Barrier::open("b", 0), InvalidArgument);
    assert_fails!(Barrier::open("b", 1)?.reset(0), InvalidArgument);
    assert_fails!(Barrier::open("b", 2), InvalidArgument);
    assert_fails!(Counter::open("b"), InvalidArgument);
    assert_fails!(Counter::open(""), InvalidArgument);
    assert_fails!(Counter::open(&"n".repeat(257)), LimitExceeded);
    Counter::open(&"n".repeat(256))?;
    assert_fails!(Channel::open("c", 0, 1), InvalidArgument);
    assert_fails!(Channel::open("c", 1, 0), InvalidArgument);
    assert_fails!(Channel::open("c", 1, 1)?.send(&vec![0; (16 << 20) + 1]), LimitExceeded);
    Channel::open("c", 1, 1)?.send(&vec![0; 16 << 20])?;
    assert_fails!(RwLock::open("l", u32::MAX), LimitExceeded);

    let semaphore = Semaphore::open("s", u32::MAX)?;
    assert_fails!(semaphore.post(1), OutOfRange);
    let permit = semaphore.acquire()?;
    semaphore.post(0)?;
    drop(permit);
    assert_fails!(semaphore.post(1), OutOfRange);
    let group = WaitGroup::open("g", i32::MAX)?;
    assert_fails!(group.add(1), OutOfRange);
    assert_eq!(group.count(), i32::MAX);
    Ok(())
}

/// Worker 0 leaves in the way given, and the others print what becomes of their wait for it.
fn deserter() -> Result<()> {
    let (way, barrier, mut lock) = (arg::<String>(1), everyone()?, RwLock::open("ledger", 0)?);
    if me() == 0 {
        let _writing = lock.write()?;
        barrier.wait()?;
        match &*way {
            "trap" | "trap-writing" => std::process::abort(),
            "exit" => lockgate_guest::exit(3),
            "stay" => return barrier.wait().map(drop),
            _ => return Ok(()),
        }
    }
    barrier.wait()?;
    let waited = match &*way {
        "trap-writing" => lock.read().map(drop).or_else(|_| lock.write().map(drop)),
        _ => barrier.wait().map(drop),
    };
    println!("{}", waited.map_or_else(|error| error.to_string(), |()| "crossed".into()));
    Ok(())
}

/// One worker waits on each kind of object, while worker 0 keeps it from being a deadlock.
fn wait_for_ever() -> Result<()> {
    let mut lock = RwLock::open("l", 0)?;
    if me() == 0 {
        let _writing = lock.write()?;
        everyone()?.wait()?;
        eprintln!("busy");
        sleep(Duration::from_secs(3600));
        return Ok(());
    }
    everyone()?.wait()?;
    match me() {
        1 => everyone()?.wait().map(drop),
        2 => Semaphore::open("s", 0)?.wait(),
        3 => WaitGroup::open("g", 1)?.wait(),
        4 => lock.read().map(drop),
        5 => Channel::open("empty", 1, 1)?.receive().map(drop),
        _ => (0..2).try_for_each(|_| Channel::open("full", 1, 1)?.send(b"")),
    }
}

/// Long lines of one letter, written in pieces.
fn chatter() -> Result<()> {
    let piece = [b'a' + me() as u8; 1000];
    for _ in 0..100 {
        for _ in 0..9 {
            io::stdout().write_all(&piece)?;
            io::stdout().flush()?;
        }
        println!();
    }
    Ok(())
}

fn whose_stdin() -> Result<()> {
    println!("{} {:?}", me(), io::read_to_string(io::stdin())?);
    Ok(())
}

fn shares() -> Result<()> {
    let team::Place { index, count } = team::node();
    println!("{index}/{count} {:?} {:?}", team::share(0..100), team::share_of(&[1, 2, 3, 4, 5]));
    Ok(())
}

fn where_am_i() -> Result<()> {
    let machine = cpu::Machine::open()?;
    let here = machine.summary();
    assert_eq!(here.with_target(cpu::Target::A53).target.to_string(), "a53");
    assert_eq!(machine.target(u32::MAX), None);
    assert!((1..=machine.parallelism()).contains(&machine.threads_hint()));
    everyone()?.wait()?;
    if me() == 0 {
        pause();
    }
    println!("{}", here.cpu.unwrap());
    everyone()?.wait().map(drop)
}

fn fill_queue() -> Result<()> {
    let channel = Channel::open("c", u32::MAX, 1)?;
    (0..arg::<u32>(1)).try_for_each(|_| channel.send(&vec![0; arg(2)]))
}
