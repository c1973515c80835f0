use std::time::Duration;

use lockgate_guest::collective::{Group, JobCounter, Operation};
use lockgate_guest::process::Command;
use lockgate_guest::sync::{Barrier, Counter};
use lockgate_guest::{ErrorKind, Result, team};
use lockgate_test_guests::{arg, assert_fails, raw, scenarios};

scenarios!(
    each_kind,
    same_bits,
    huge_shuffle,
    disagreements,
    wrong_requests,
    withdrawal,
    tickets,
    deserter,
    until_stopped,
    child_descriptors,
);

fn group() -> Result<Group> {
    Group::open("g")
}

/// What one rank sends another: some pieces are empty, and no two are alike.
fn piece(from: u32, to: u32, scale: u32) -> Vec<u32> {
    Vec::from_iter((0..(from * 2 + to) % 4 * scale).map(|n| n ^ from << 24 ^ to << 16))
}

fn each_kind() -> Result<()> {
    let group = group()?;
    let (rank, size) = (group.rank(), group.size());
    for count in [0, 1, 7, arg(1)] {
        group.barrier()?;
        for root in [0, size - 1] {
            let mut items = Vec::from_iter((0..count).map(|n| n + rank));
            group.broadcast(root, &mut items)?;
            assert!(items.into_iter().eq(root..root + count));
            let gathered = group.gather(root, &piece(rank, root, count))?;
            assert_eq!(gathered.is_some(), rank == root);
            let expected = (0..size).map(|from| piece(from, root, count));
            assert!(gathered.is_none_or(|pieces| pieces.iter().eq(expected)));
        }
        let everyones = group.all_gather(&piece(rank, 1, count))?;
        assert!(everyones.iter().eq((0..size).map(|from| piece(from, 1, count))));
        let mut all = vec![0; (count * size) as usize];
        group.all_gather_into(&Vec::from_iter(rank * count..(rank + 1) * count), &mut all)?;
        assert!(all.into_iter().eq(0..count * size));
        let outgoing = Vec::from_iter((0..size).map(|to| piece(rank, to, count)));
        let incoming = group.all_to_all(&outgoing)?;
        assert!(incoming.iter().eq((0..size).map(|from| piece(from, rank, count))));

        macro_rules! reductions {
            ($($type:ty),*) => {$(
                let value = |rank: u32, n: u32| ((rank * 7 + n) % 11) as $type - 5 as $type;
                let folds: [(_, fn($type, $type) -> $type); 3] = [
                    (Operation::Sum, |a, b| a + b),
                    (Operation::Min, <$type>::min),
                    (Operation::Max, <$type>::max),
                ];
                for (operation, fold) in folds {
                    let mut numbers = Vec::from_iter((0..count).map(|n| value(rank, n)));
                    group.all_reduce(operation, &mut numbers)?;
                    let expected = |n| (0..size).map(|from| value(from, n)).reduce(fold).unwrap();
                    assert!(numbers.into_iter().eq((0..count).map(expected)), "{operation:?}");
                }
            )*};
        }
        reductions!(f32, f64, i64);
    }
    let mut edges = [if rank == 0 { f64::NAN } else { 1.0 }, f64::NAN];
    group.all_reduce(Operation::Max, &mut edges)?;
    assert!(edges[1].is_nan() && (size == 1 || edges[0] == 1.0));
    let mut wrapping = [i64::MAX];
    group.all_reduce(Operation::Sum, &mut wrapping)?;
    assert_eq!(wrapping, [i64::MAX.wrapping_mul(size.into())]);

    // Through the generated bindings, the result is not where the argument is.
    let plain = raw::collective::Group::open("plain").unwrap();
    assert_eq!(plain.broadcast(size - 1, &[rank as u8; 3], None).unwrap(), [size as u8 - 1; 3]);
    println!("{rank}/{size} on node {}", team::node().index);
    Ok(())
}

/// A sum whose rounding depends on its order, with the workers arriving in any.
fn same_bits() -> Result<()> {
    let group = group()?;
    let mut random = fastrand::Rng::with_seed(group.rank().into());
    let numbers = Vec::from_iter((0..30_000).map(|_| random.f32() * 10f32.powi(random.i32(-4..4))));
    for count in [100, numbers.len()] {
        let mut sums = numbers[..count].to_vec();
        let pause = wasip2::random::random::get_random_u64() % 3000;
        std::thread::sleep(Duration::from_micros(pause));
        group.all_reduce(Operation::Sum, &mut sums)?;
        let digest = sums.iter().fold(0u32, |all, sum| all.rotate_left(5) ^ sum.to_bits());
        println!("{count} {digest}");
    }
    Ok(())
}

/// Rank 0 sends the last rank more than any other call may move.
fn huge_shuffle() -> Result<()> {
    const SIZE: usize = 130 << 20;
    let group = group()?;
    let mut outgoing = vec![Vec::new(); group.size() as usize];
    if group.rank() == 0 {
        *outgoing.last_mut().unwrap() = vec![7u8; SIZE];
    }
    let incoming = group.all_to_all(&outgoing)?.into_items();
    if group.rank() == group.size() - 1 {
        assert_eq!((incoming.len(), incoming[0], incoming[SIZE - 1]), (SIZE, 7, 7));
    }
    Ok(())
}

/// The last rank is the odd one out.
fn disagreements() -> Result<()> {
    let (group, plain) = (group()?, raw::collective::Group::open("g").unwrap());
    let size = group.size() as usize;
    let is_odd = group.rank() == group.size() - 1;
    let odd = usize::from(is_odd);
    let sum = |count: usize| group.all_reduce(Operation::Sum, &mut vec![1f32; count]);

    assert_fails!(if is_odd { group.barrier() } else { sum(1) }, InvalidArgument);
    assert_fails!(sum(100_000 + odd), InvalidArgument);
    let operation = [Operation::Min, Operation::Max][odd];
    assert_fails!(group.all_reduce(operation, &mut [1f32]), InvalidArgument);
    let other_type = || group.all_reduce(Operation::Sum, &mut [1i64]);
    assert_fails!(if is_odd { other_type() } else { sum(2) }, InvalidArgument);
    assert_fails!(group.broadcast(odd as u32, &mut [0u8]), InvalidArgument);
    assert_fails!(group.broadcast(0, &mut vec![0u8; 1 + odd]), InvalidArgument);
    assert_fails!(group.gather(odd as u32, &[0u8]), InvalidArgument);
    assert_fails!(group.all_gather_into(&[0u8], &mut vec![0; size + odd]), InvalidArgument);
    assert_fails!(group.all_to_all(&vec![[0u8]; size + odd]), InvalidArgument);
    {
        use raw::types::ErrorKind;
        // Only its piece for rank 0 is longer than that expects.
        let mut pieces = vec![vec![0]; size];
        pieces[0].resize(1 + odd, 0);
        assert_fails!(plain.all_to_all(&pieces, &vec![1; size], None), InvalidArgument);
    }
    let error = sum(3 + odd).unwrap_err();
    sum(3)?;
    if group.rank() == 0 {
        println!("{error}");
    }
    Ok(())
}

fn wrong_requests() -> Result<()> {
    use raw::collective::{Element, Group, Operation};
    use raw::types::ErrorKind;
    let group = Group::open("g").unwrap();
    assert_fails!(group.broadcast(2, &[], None), OutOfRange);
    assert_fails!(group.gather(u32::MAX, &[], &[0, 0], None), OutOfRange);
    assert_fails!(
        group.all_reduce(Operation::Sum, Element::Int64, &[0; 12], None),
        InvalidArgument
    );
    assert_fails!(group.all_gather(&[1], &[1], None), InvalidArgument);
    assert_fails!(group.all_gather(&[1], &[2, 2], None), InvalidArgument);
    assert_fails!(group.all_gather(&[], &[u32::MAX; 2], None), LimitExceeded);
    assert_fails!(group.all_to_all(&[vec![], vec![]], &[1 << 30; 2], None), LimitExceeded);
    assert_fails!(raw::sync::Counter::open("g"), InvalidArgument);
    assert_eq!(group.all_gather(&[group.rank() as u8], &[1, 1], None).unwrap(), [0, 1]);
    Ok(())
}

fn withdrawal() -> Result<()> {
    let (mut group, step) = (group()?, Barrier::open("step", 2)?);
    let mut numbers = [1i64];
    if group.rank() == 0 {
        group.set_timeout(Some(Duration::from_millis(20)));
        assert_fails!(group.all_reduce(Operation::Sum, &mut numbers), TimedOut);
        group.set_timeout(None);
    }
    step.wait()?;
    group.all_reduce(Operation::Sum, &mut numbers)?;
    assert_eq!(numbers, [2]);
    Ok(())
}

/// Only the last node draws until it has had ten, so the others wait for a counter to span the job.
fn tickets() -> Result<()> {
    const TICKETS: i64 = 200;
    let (group, counter) = (group()?, JobCounter::open("tickets")?);
    let mut drawn = Vec::new();
    while team::node().index + 1 < team::node().count && counter.add(0)? < 10 {
        std::thread::sleep(Duration::from_millis(1));
    }
    while let ticket @ ..TICKETS = counter.add(1)? {
        drawn.push(ticket);
    }
    let mut all = group.all_gather(&drawn)?.into_items();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..TICKETS));
    assert_fails!(Counter::open("tickets"), InvalidArgument);
    Ok(())
}

/// The last rank leaves in the way given, and the others print what becomes of their wait for it.
fn deserter() -> Result<()> {
    let (way, mut group) = (arg::<String>(1), group()?);
    group.barrier()?;
    if group.rank() == group.size() - 1 {
        match &*way {
            // SAFETY: it is not safe. The host is to stop this worker.
            "bad-address" => drop(unsafe { (0xffff_fff0 as *const u8).read_volatile() }),
            "exit" => lockgate_guest::exit(3),
            "late" | "sleep" => std::thread::sleep(Duration::from_secs(3600)),
            "other-group" => group = Group::open("other")?,
            _ => return Ok(()),
        }
    } else if way == "late" {
        group.set_timeout(Some(Duration::from_millis(50)));
    }
    let waited = group.all_reduce(Operation::Sum, &mut [0f32; 50_000]);
    println!("{}", waited.map_or_else(|error| error.to_string(), |()| "crossed".into()));
    Ok(())
}

/// Nearly always in the middle of a transfer.
fn until_stopped() -> Result<()> {
    let (group, mut numbers) = (group()?, vec![0f32; 1 << 20]);
    group.barrier()?;
    if group.rank() == 0 {
        println!("paused");
    }
    loop {
        group.all_reduce(Operation::Max, &mut numbers)?;
    }
}

/// Lists the descriptors beyond the standard three that a child starts with.
fn child_descriptors() -> Result<()> {
    group()?.barrier()?;
    let line =
        "exec 2> /dev/null; for n in {3..200}; do true 255<&$n && echo $n; done; echo none more";
    Command::shell(line).status().map(drop)
}
