//! A command and a plugin for what is new in WASI 0.3: tasks, streams and futures.

#[macro_use]
#[path = "../wasi3/mod.rs"]
mod wasi3;

use std::cell::Cell;
use std::pin::pin;

use futures::future::{Either, join, join_all, pending, select};
use lockgate_guest::sync::{Barrier, Channel};
use lockgate_guest::team;
use lockgate_test_guests::{arg, spin};
use wasi3::fs::{locate, open};
use wasip3::cli::{stdin, stdout};
use wasip3::clocks::monotonic_clock::wait_for;
use wasip3::clocks::system_clock::Instant;
use wasip3::filesystem::types::{Descriptor, DescriptorFlags, NewTimestamp, OpenFlags, PathFlags};
use wasip3::{wit_future, wit_stream};
use wit_bindgen::{StreamReader, StreamResult};

async_scenarios!(
    cat, relay, copy, withdraw, hold, busy, stuck, meet, starve, random, old_times, stat_all
);

const MILLISECOND: u64 = 1_000_000;
const FOR_EVER: u64 = u64::MAX;

mod plugin {
    wit_bindgen::generate!({ path: "wit/tasks.wit" });
    use super::Command;
    export!(Command);
}

impl plugin::Guest for Command {
    async fn nap(tasks: u32, milliseconds: u64) -> u32 {
        thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
        join_all((0..tasks).map(|_| wait_for(milliseconds * MILLISECOND))).await;
        CALLS.set(CALLS.get() + 1);
        CALLS.get()
    }

    async fn read(path: String) -> Result<String, String> {
        let file = open(&path, OpenFlags::empty(), DescriptorFlags::READ).await;
        let (bytes, _) = file.map_err(|code| format!("{code:?}"))?.read_via_stream(0);
        Ok(String::from_utf8(bytes.collect().await).unwrap())
    }

    fn double(number: u32) -> u32 {
        2 * number
    }
}

async fn reading(path: &str) -> Descriptor {
    open(path, OpenFlags::empty(), DescriptorFlags::READ).await.unwrap()
}

/// Copies stdin to stdout through its own memory, and prints how stdout ended to stderr.
async fn cat() {
    let ((mut input, _), (mut writer, output)) = (stdin::read_via_stream(), wit_stream::new());
    let outcome = stdout::write_via_stream(output);
    while let (StreamResult::Complete(_), bytes) = input.read(Vec::with_capacity(50_000)).await
        && writer.write_all(bytes).await.is_empty()
    {}
    drop(writer);
    eprintln!("{:?}", outcome.await);
}

/// The same, with both ends of the stream left to the host. A timer that rings first ends it.
async fn relay() {
    let outcome = stdout::write_via_stream(stdin::read_via_stream().0).into_future();
    match select(pin!(outcome), pin!(wait_for(arg::<u64>(1) * MILLISECOND))).await {
        Either::Left((outcome, _)) => eprintln!("{outcome:?}"),
        Either::Right(_) => {
            eprintln!("the timer rang");
            std::process::exit(0);
        }
    }
}

/// `FROM TO`, with both ends of the stream left to the host.
async fn copy() {
    let (bytes, _) = reading(&arg::<String>(1)).await.read_via_stream(0);
    let to = open(&arg::<String>(2), OpenFlags::CREATE, DescriptorFlags::WRITE).await.unwrap();
    println!("{:?}", to.write_via_stream(bytes, 0).await);
}

/// Gives up on a read of stdin, and then reads all of it.
async fn withdraw() {
    let (mut input, _) = stdin::read_via_stream();
    for size in [0, 100] {
        let read = pin!(input.read(Vec::with_capacity(size)));
        assert!(matches!(select(read, pin!(wait_for(MILLISECOND))).await, Either::Right(_)));
    }
    println!("paused");
    println!("{}", String::from_utf8(input.collect().await).unwrap());
}

/// `KIND COUNT`: has that many of one thing at once.
async fn hold() {
    let counted = 0..arg::<u32>(2);
    match &*arg::<String>(1) {
        "timers" => drop(join_all(counted.map(|_| wait_for(50 * MILLISECOND))).await),
        "streams" => std::mem::forget(Vec::from_iter(counted.map(|_| wit_stream::new::<u8>()))),
        "futures" => {
            let future = || wit_future::new::<Result<(), wasip3::cli::types::ErrorCode>>(|| Ok(()));
            std::mem::forget(Vec::from_iter(counted.map(|_| future())));
        }
        "files" => {
            let mut streams: Vec<StreamReader<u8>> = Vec::new();
            for _ in counted {
                streams.push(reading("a").await.read_via_stream(0).0);
            }
        }
        "relays" => {
            let file = reading("a").await;
            join_all(
                counted.map(|_| stdout::write_via_stream(file.read_via_stream(0).0).into_future()),
            )
            .await;
        }
        "churn" => {
            for _ in counted {
                let (bytes, outcome) = reading("a").await.read_via_stream(0);
                stdout::write_via_stream(bytes).await.unwrap();
                outcome.await.unwrap();
                select(pin!(wait_for(FOR_EVER)), pin!(wait_for(0))).await;
            }
        }
        other => panic!("there is no kind {other}"),
    }
}

/// `HOW`: never ends, with a thousand tasks in flight.
async fn busy() {
    let work = async {
        eprintln!("busy");
        match &*arg::<String>(1) {
            "sleeping" => pending().await,
            "computing" => spin(),
            "yielding" => loop {
                wit_bindgen::yield_async().await;
            },
            "relaying" => drop(stdout::write_via_stream(stdin::read_via_stream().0).await),
            "talking" => {
                let (mut writer, mut reader) = wit_stream::new::<u8>();
                loop {
                    join(writer.write_one(1), reader.next()).await;
                }
            }
            "blocked" => {
                drop(Barrier::open("never", 2).unwrap().wait_timeout(std::time::Duration::MAX))
            }
            other => panic!("there is no way {other}"),
        }
    };
    let sleepers = join_all((0..1000).map(|_| wait_for(FOR_EVER)));
    let after_they_start = async {
        wait_for(MILLISECOND).await;
        work.await;
    };
    join(sleepers, after_they_start).await;
}

/// Waits for a stream that only it could write.
async fn stuck() {
    let (_writer, mut reader) = wit_stream::new::<u8>();
    reader.next().await;
}

/// In each round all workers but one wait at a barrier, while that one has only a timer to wait for.
async fn meet() {
    let me = team::worker();
    let barrier = Barrier::open("round", me.count).unwrap();
    for round in 0..2 * me.count {
        let late = async {
            if round % me.count == me.index {
                wait_for(20 * MILLISECOND).await;
            }
            barrier.wait().unwrap();
        };
        select(pin!(wait_for(FOR_EVER)), pin!(late)).await;
    }
    println!("met");
}

/// Every worker waits for a message that none will send.
async fn starve() {
    let channel = Channel::open("empty", 1, team::worker().count).unwrap();
    let receive = async { println!("{:?}", channel.receive().unwrap_err().kind()) };
    select(pin!(wait_for(FOR_EVER)), pin!(receive)).await;
}

async fn random() {
    let secure = wasip3::random::random::get_random_bytes(arg(1));
    let insecure = wasip3::random::insecure::get_insecure_random_bytes(arg(1));
    assert_ne!(secure, insecure);
    println!("{} {}", secure.len(), insecure.len());
}

/// Dates the file `a` before 1970, and then tries a time with too many nanoseconds.
async fn old_times() {
    let (folder, path) = locate("a");
    for nanoseconds in [5, (1 << 30) - 1] {
        let time = NewTimestamp::Timestamp(Instant { seconds: -86_400, nanoseconds });
        println!("{:?}", folder.set_times_at(PathFlags::empty(), path.clone(), time, time).await);
    }
    let time = folder.stat_at(PathFlags::empty(), path).await.unwrap().data_modification_timestamp;
    println!("{:?}", time.map(|time| (time.seconds, time.nanoseconds)));
}

/// `FOLDER COUNT`: asks about the files `0` and `1` that often at once, and meanwhile about `a` in 0.2.
async fn stat_all() {
    let within = |name: &str| arg::<String>(1) + name;
    let stat = async |number: u32| {
        let (folder, path) = locate(&within(&(number % 2).to_string()));
        folder.stat_at(PathFlags::empty(), path).await.is_ok()
    };
    let (found, older) =
        join(join_all((0..arg(2)).map(stat)), async { std::fs::metadata(within("a")).is_ok() })
            .await;
    println!("{} {older}", found.into_iter().filter(|&is_found| is_found).count());
}
