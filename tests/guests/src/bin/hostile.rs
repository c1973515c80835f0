//! Misuses the raw interfaces, with an allocator that lies on request.

use std::alloc::{Layout, alloc};
use std::io::{self, Write};
use std::mem::forget;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lockgate_test_guests::raw::data_loader::Loader;
use lockgate_test_guests::raw::pipes::{self, Command, ErrorSink, Reader, Sink, Source};
use lockgate_test_guests::raw::sync::{Counter, RwLock, Semaphore};
use lockgate_test_guests::raw::team;
use lockgate_test_guests::raw::types::{Error, ErrorKind};
use lockgate_test_guests::{arg, assert_fails, scenarios};

scenarios!(
    handle,
    hold_handles,
    hoard_errors,
    name_objects,
    lock_modes,
    ranges,
    pipelines,
    allocator,
    oversize,
    last_worker_fails,
    sum_for_ever,
    fill_for_ever,
    drain,
    prompt
);

type Result<T> = std::result::Result<T, Failure>;

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl std::fmt::Debug for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.0.kind(), self.0.message())
    }
}

const HONEST: usize = 1;
const TRAP: usize = 2;
const CALL_THE_HOST: usize = 3;
/// One of the above, or else the address to return.
static ALLOCATOR: AtomicUsize = AtomicUsize::new(HONEST);

#[unsafe(no_mangle)]
extern "C" fn cabi_import_realloc(_: *mut u8, _: usize, align: usize, size: usize) -> usize {
    match ALLOCATOR.swap(HONEST, Relaxed) {
        // SAFETY: the size is not zero.
        HONEST => unsafe { alloc(Layout::from_size_align(size.max(1), align).unwrap()) as usize },
        TRAP => std::process::abort(),
        CALL_THE_HOST => Counter::open("c").map_or(0, |_| 0),
        address => address,
    }
}

fn allocator() -> Result<()> {
    let file = Loader::open("data")?;
    let (behaviour, call) = (arg::<String>(1), arg::<String>(2));
    let end_of_memory = cfg_select! {
        target_arch = "wasm32" => { std::arch::wasm32::memory_size::<0>() << 16 }
        _ => { 0usize }
    };
    let answer = match &*behaviour {
        "honest" => HONEST,
        "trap" => TRAP,
        "call-the-host" => CALL_THE_HOST,
        "straddle" => end_of_memory - 4096,
        "beyond" => end_of_memory + (1 << 20),
        _ => usize::MAX - 4095,
    };
    ALLOCATOR.store(answer, Relaxed);
    let bytes = if call == "map" { file.map(0, 1 << 16) } else { file.load(0, 1 << 16) }?;
    lockgate_test_guests::assert_pattern(&bytes, 0);
    Ok(())
}

fn handle() -> Result<()> {
    let (counter, semaphore) = (Counter::open("c")?, Semaphore::open("s", 0)?);
    let dropped = Counter::open("c")?.handle();
    let number = match &*arg::<String>(1) {
        "real" => counter.handle(),
        "stale" => dropped,
        "other-type" => semaphore.handle(),
        _ => 0x7fff_0000,
    };
    // SAFETY: a wrong number cannot corrupt this guest, because the host traps on it.
    let forged = unsafe { Counter::from_handle(number) };
    forged.add(1);
    forget(forged);
    Ok(())
}

fn hold_handles() -> Result<()> {
    (0..arg::<u32>(1)).try_for_each(|_| Ok(Counter::open("c").map(forget)?))
}

fn hoard_errors() -> Result<()> {
    (0..arg::<u32>(1)).for_each(|_| forget(Counter::open("")));
    Ok(())
}

fn name_objects() -> Result<()> {
    (0..arg::<u32>(1)).try_for_each(|number| Ok(Counter::open(&number.to_string()).map(drop)?))
}

fn lock_modes() -> Result<()> {
    let (lock, other) = (RwLock::open("l", 4)?, RwLock::open("l", 4)?);
    assert_fails!(lock.get(0, 1), InvalidArgument);
    lock.unlock();
    lock.read(None)?;
    lock.read(None)?;
    assert_fails!(lock.write(None), InvalidArgument);
    assert_fails!(lock.set(0, b"x"), InvalidArgument);
    lock.unlock();
    lock.write(Some(u64::MAX))?;
    assert_fails!(lock.read(None), InvalidArgument);
    assert_fails!(lock.get(u32::MAX, 2), OutOfRange);
    assert_fails!(other.read(None), Deadlock);
    drop(lock);
    Ok(other.write(Some(0))?)
}

/// The allocator would trap, so these show that the range is checked first.
fn ranges() -> Result<()> {
    let file = Loader::open("data")?;
    for (offset, size) in [(file.size(), 1), (file.size() + 1, 0), (u64::MAX, 2), (0, u32::MAX)] {
        ALLOCATOR.store(TRAP, Relaxed);
        let results = [file.load(offset, size), file.map(offset, size)];
        ALLOCATOR.store(HONEST, Relaxed);
        for result in results {
            assert_fails!(result, OutOfRange);
        }
    }
    assert_fails!(Loader::open(&"x".repeat(5000)), InvalidArgument);
    assert_fails!(Reader::open("data")?.read(0, None), InvalidArgument);
    assert_eq!(Reader::open("data")?.read(u32::MAX, None)?.len(), 1 << 20);
    Ok(())
}

/// Asks WASI or the host for something of a size that is given in KiB.
fn oversize() -> Result<()> {
    let size = arg::<usize>(2) << 10;
    let stdout = wasip2::cli::stdout::get_stdout();
    match &*arg::<String>(1) {
        "random" => {
            let bytes = wasip2::random::random::get_random_bytes(size as u64);
            assert!(bytes.len() == size && bytes.chunks(64).all(|chunk| chunk != [0; 64]));
        }
        "insecure" => drop(wasip2::random::insecure::get_insecure_random_bytes(size as u64)),
        "zeroes" => stdout.write_zeroes(size as u64).unwrap(),
        "write" => stdout.write(&vec![0; size]).unwrap(),
        "poll" => drop(wasip2::io::poll::poll(&vec![&stdout.subscribe(); size / 4])),
        // Each argument is the same KiB of the guest's memory.
        _ => {
            let text = "x".repeat(1 << 10);
            let alias = || {
                // SAFETY: the copies are only read, and are forgotten.
                unsafe { std::ptr::read(&text) }
            };
            let args = Vec::from_iter((0..size >> 10).map(|_| alias()));
            forget((Command::new("true", &args), args));
        }
    }
    Ok(())
}

fn last_worker_fails() -> Result<()> {
    let (me, ready) = (team::worker(), Semaphore::open("ready", 0)?);
    if me.index + 1 == me.count {
        (1..me.count).try_for_each(|_| ready.wait(None))?;
        wasip2::cli::exit::exit_with_code(3);
    }
    print!("unfinished {}", me.index);
    io::stdout().flush().unwrap();
    ready.post(1)?;
    lockgate_test_guests::spin()
}

fn sum_for_ever() -> Result<()> {
    let file = Loader::open(&arg::<String>(1))?;
    let layout = Layout::from_size_align(file.size() as usize, 1 << 16).unwrap();
    // SAFETY: the size is not zero.
    ALLOCATOR.store(unsafe { alloc(layout) } as usize, Relaxed);
    let bytes = file.map(0, file.size() as u32)?;
    lockgate_test_guests::pause();
    loop {
        std::hint::black_box(lockgate_test_guests::sum_words(std::hint::black_box(&bytes)));
    }
}

/// Nearly all of its time is spent in Wasmtime's routine for `memory.fill`.
fn fill_for_ever() -> Result<()> {
    let sleep = Command::new("sleep", &[arg(1)]);
    let _child = pipes::spawn(&[&sleep], Source::Null, Sink::Null, ErrorSink::Null)?;
    let mut bytes = vec![0u8; 64 << 20];
    loop {
        std::hint::black_box(&mut bytes).fill(1);
    }
}

fn drain() -> Result<()> {
    let source = Reader::open(&arg::<String>(1))?;
    eprintln!("reading");
    while !source.read(1, None)?.is_empty() {}
    Ok(())
}

/// Worker 0 leaves a line open until it has an answer, and until worker 1 has printed its lines.
fn prompt() -> Result<()> {
    let (asked, printed) = (Semaphore::open("asked", 0)?, Semaphore::open("printed", 0)?);
    if team::worker().index == 1 {
        asked.wait(None)?;
        eprint!("{}", "other\n".repeat(arg(1)));
        return Ok(printed.post(1)?);
    }
    eprint!("name? ");
    asked.post(1)?;
    printed.wait(None)?;
    io::stdin().read_line(&mut String::new()).unwrap();
    eprintln!("thanks");
    Ok(())
}

fn pipelines() -> Result<()> {
    let cat = Command::new("cat", &[]);
    let spawn = |count| pipes::spawn(&vec![&cat; count], Source::Null, Sink::Null, ErrorSink::Null);
    assert_fails!(spawn(0), InvalidArgument);
    assert_fails!(spawn(65), LimitExceeded);
    assert!(spawn(64)?.wait(None)?.success);
    assert_fails!(cat.env("A=B", ""), InvalidArgument);

    let input = vec![0xff; 1 << 20];
    assert!(pipes::output(&[&cat, &cat], &input, 1 << 20, None)?.stdout == input);
    assert_fails!(pipes::output(&[&cat], &input, (1 << 20) - 1, None), LimitExceeded);
    assert_fails!(pipes::output(&[&Command::shell("yes")], b"", u32::MAX, None), LimitExceeded);
    let holds_the_pipe = Command::shell("sleep 300 & exit 0");
    assert_fails!(pipes::output(&[&holds_the_pipe], b"", 1, Some(50_000_000)), TimedOut);
    Ok(())
}
