//! The soak's guest: `mixed SEED FILE SECONDS FATE`. A wrong result panics.

use std::time::Duration;

use fastrand::Rng;
use lockgate_guest::process::{Command, ExitStatus, Stdio};
use lockgate_guest::sync::{Barrier, Channel, RwLock, Semaphore};
use lockgate_guest::{ErrorKind, Loader, Result, team};
use lockgate_test_guests::{arg, assert_pattern, byte_at, spin};

const STEPS: u32 = 40;

fn main() {
    let me = team::worker();
    let mut random = Rng::with_seed(arg::<u64>(0) + u64::from(me.index));
    let fatal_step = (me.index == 0).then(|| random.u32(0..STEPS));
    for step in 0..STEPS {
        if Some(step) == fatal_step {
            meet_fate();
        }
        let result = match random.u32(0..7) {
            0 => round_trip(&mut random),
            1 => kill(&mut random),
            2 => time_out(&mut random),
            3 | 4 => load(&mut random),
            5 => lock(&mut random),
            _ => pass_on(&mut random),
        };
        let result = result.and_then(|()| if step % 10 == 9 { gather() } else { Ok(()) });
        match result {
            Err(error) if error.kind() == ErrorKind::Broken => return,
            result => result.unwrap(),
        }
    }
}

/// Fails as the host asked, with a child running and a lock held.
fn meet_fate() {
    let _child = sleeper().spawn().unwrap();
    let mut lock = RwLock::open("pair", 16).unwrap();
    let _writing = lock.write().unwrap();
    match &*arg::<String>(3) {
        "trap" => std::process::abort(),
        "exit" => lockgate_guest::exit(9),
        "spin" => spin(),
        _ => {}
    }
}

fn sleeper() -> Command {
    Command::shell(format!("set -m; sleep {0} & (sleep {0} &); wait", arg::<String>(2)))
}

fn brief(random: &mut Rng) -> Duration {
    Duration::from_micros(random.u64(0..3000))
}

fn unless_late<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        result => result.map(Some),
    }
}

fn round_trip(random: &mut Rng) -> Result<()> {
    let input: Vec<u8> = (0..random.u64(0..300_000)).map(byte_at).collect();
    assert!(Command::new("cat").pipe("cat").output_with_input(&input)?.stdout == input);
    Ok(())
}

fn kill(random: &mut Rng) -> Result<()> {
    let mut child = sleeper().stdin(Stdio::null()).unchecked().spawn()?;
    assert_eq!(child.wait_timeout(brief(random))?, None);
    if random.bool() {
        child.kill()?;
        assert_eq!(child.wait()?.stages(), [ExitStatus::Signal(9)]);
    }
    Ok(())
}

fn time_out(random: &mut Rng) -> Result<()> {
    assert!(unless_late(sleeper().timeout(brief(random)).output())?.is_none());
    Ok(())
}

fn load(random: &mut Rng) -> Result<()> {
    let file = Loader::open(&arg::<String>(1), 1 << random.u32(0..4))?;
    let offset = random.u64(0..file.size());
    let size = random.u64(0..=file.size() - offset) as usize;
    let mut bytes = if random.bool() { file.map(offset, size) } else { file.load(offset, size) }?;
    assert_pattern(&bytes, offset);
    bytes.fill(0);
    Ok(())
}

/// The lock guards two halves that are equal whenever nobody is writing.
fn lock(random: &mut Rng) -> Result<()> {
    let mut lock = RwLock::open("pair", 16)?;
    if let Some(mut writing) = unless_late(lock.write_timeout(brief(random)))? {
        let half = random.u64(..).to_le_bytes();
        writing.set(0, &half)?;
        writing.set(8, &half)?;
    }
    let reading = lock.read()?;
    assert_eq!(reading.get(0, 8)?, reading.get(8, 8)?);
    Ok(())
}

fn pass_on(random: &mut Rng) -> Result<()> {
    let (turns, channel) = (Semaphore::open("turns", 2)?, Channel::open("c", 2, 1)?);
    let _turn = turns.acquire()?;
    let message: Vec<u8> = (0..random.u64(0..5000)).map(byte_at).collect();
    unless_late(channel.send_timeout(&message, brief(random)))?;
    if let Some(message) = unless_late(channel.receive_timeout(brief(random)))? {
        assert_pattern(&message.unwrap(), 0);
    }
    Ok(())
}

fn gather() -> Result<()> {
    let me = team::worker();
    let all = Barrier::open("b", me.count)?.exchange(&[me.index as u8])?;
    assert!(all.concat().into_iter().eq(0..me.count as u8));
    Ok(())
}
