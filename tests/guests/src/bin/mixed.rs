//! The soak's guest: `mixed SEED FILE SECONDS FATE FOLDER ADDRESS`. A wrong result panics, and so does
//! a step that stalls.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lockgate_guest::collective::{Group, Operation};
use lockgate_guest::process::{Command, ExitStatus, Stdio};
use lockgate_guest::sync::{Barrier, Channel, RwLock, Semaphore};
use lockgate_guest::{Blob, ErrorKind, Loader, Result, team};
use lockgate_test_guests::{arg, assert_pattern, byte_at, spin};

const STEPS: u32 = 40;
/// Every step takes milliseconds, so this is a lost wake-up that something else came to mend.
const STALL: Duration = Duration::from_secs(10);

fn main() {
    let me = team::worker();
    let mut random = Rng::with_seed(arg::<u64>(0) + u64::from(me.index));
    let fatal_step = (me.index == 0).then(|| random.u32(0..STEPS));
    for step in 0..STEPS {
        if Some(step) == fatal_step {
            meet_fate();
        }
        let started = Instant::now();
        let kind = random.u32(0..10);
        let result = match kind {
            0 => round_trip(&mut random),
            1 => kill(&mut random),
            2 => time_out(&mut random),
            3 | 4 => load(&mut random),
            5 => lock(&mut random),
            6 => edit_files(&mut random),
            7 => use_private_tmp(&mut random),
            8 => echo(&mut random),
            _ => pass_on(&mut random),
        };
        let result = result.and_then(|()| if step % 10 == 9 { gather(step) } else { Ok(()) });
        assert!(started.elapsed() < STALL, "step {step}, of kind {kind}, stalled");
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

fn some_bytes(random: &mut Rng, most: u64) -> Vec<u8> {
    (0..random.u64(0..most)).map(byte_at).collect()
}

/// All workers of all runs replace one file by renaming, so a reader must always find it whole.
fn edit_files(random: &mut Rng) -> Result<()> {
    let folder: String = arg(4);
    let draft = format!("{folder}/{}-{}", arg::<u64>(0) % 64, team::worker().index);
    fs::write(&draft, some_bytes(random, 100_000))?;
    fs::rename(draft, format!("{folder}/current"))?;
    assert_pattern(&fs::read(format!("{folder}/current"))?, 0);
    assert!(fs::read_dir(&folder)?.count() > 0);
    assert!(fs::read(format!("{folder}/excluded")).is_err());
    Ok(())
}

fn use_private_tmp(random: &mut Rng) -> Result<()> {
    let input = some_bytes(random, 50_000);
    let line =
        format!("cat >/tmp/$$ && ! cat {}/excluded 2>/dev/null && cat /tmp/$$", arg::<String>(4));
    assert!(Command::shell(line).output_with_input(&input)?.stdout == input);
    Ok(())
}

/// The soak's server sends back the first eight bytes that it gets.
fn echo(random: &mut Rng) -> Result<()> {
    let (address, word) = (arg::<String>(5), format!("{:08x}", random.u32(..)));
    let mut heard = String::new();
    if random.bool() {
        let mut stream = TcpStream::connect(address)?;
        stream.write_all(word.as_bytes())?;
        stream.read_to_string(&mut heard)?;
    } else {
        let line =
            format!("exec 3<>/dev/tcp/{}; printf {word} >&3; cat <&3", address.replace(':', "/"));
        heard = String::from_utf8(Command::shell(line).output()?.stdout).unwrap();
    }
    assert_eq!(heard, word);
    Ok(())
}

fn round_trip(random: &mut Rng) -> Result<()> {
    let input = some_bytes(random, 300_000);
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
    let message = some_bytes(random, 5000);
    unless_late(channel.send_timeout(&message, brief(random)))?;
    if let Some(message) = unless_late(channel.receive_timeout(brief(random)))? {
        assert_pattern(&message.unwrap(), 0);
    }
    Ok(())
}

fn gather(step: u32) -> Result<()> {
    let me = team::worker();
    let all = Barrier::open("b", me.count)?.exchange(&[me.index as u8])?;
    assert!(all.concat().into_iter().eq(0..me.count as u8));

    let mut ones = vec![1i64; 1000];
    Group::open("g")?.all_reduce(Operation::Sum, &mut ones)?;
    assert!(ones.iter().all(|&sum| sum == i64::from(me.count)));

    let name = format!("blob-{step}");
    if me.index == 0 {
        Blob::publish(&name, &Vec::from_iter((0..200_000).map(byte_at)))?;
    }
    assert_pattern(Blob::open(&name)?.map()?, 0);
    Ok(())
}
