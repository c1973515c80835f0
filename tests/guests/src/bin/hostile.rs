//! Misuses the raw interfaces, with an allocator that lies on request.

use std::alloc::{Layout, alloc};
use std::mem::forget;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lockgate_test_guests::raw::data_loader::Loader;
use lockgate_test_guests::raw::pipes::{self, Command, ErrorSink, Reader, Sink, Source};
use lockgate_test_guests::raw::sync::{Counter, RwLock, Semaphore};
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
    allocator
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
