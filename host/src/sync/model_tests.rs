//! The real wait logic under thousands of seeded schedules. Shuttle fails any schedule that hangs.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::scheduler::RandomScheduler;
use shuttle::thread;

use super::{Barrier, Batch, Channel, Member, Mode, Registry, RwLock, Semaphore, WaitGroup};
use crate::base::error::ErrorKind;

pub(crate) const SOON: Option<Duration> = Some(Duration::from_secs(1));

/// Runs `work` on each worker, and has `check` judge their results.
pub(crate) fn explore<T: Send + 'static>(
    workers: u32,
    work: fn(u32, &Member) -> T,
    check: fn(Vec<T>),
) {
    let scheduler = RandomScheduler::new_from_seed(7, 4000);
    shuttle::Runner::new(scheduler, Default::default()).run(move || {
        let team = Registry::new();
        team.reserve_workers(workers);
        let threads: Vec<_> = (0..workers)
            .map(|index| {
                let member = team.join_as_worker(index).unwrap();
                thread::spawn(move || work(index, &member))
            })
            .collect();
        check(threads.into_iter().map(|thread| thread.join().unwrap()).collect());
    });
}

fn meet(member: &Member, parties: u32) {
    block_on(Barrier::open(member, "meet", parties).unwrap().wait_async(None)).unwrap();
}

#[test]
fn each_round_has_one_leader_and_no_false_deadlock() {
    explore(
        3,
        |_, member| {
            let barrier = Barrier::open(member, "b", 3).unwrap();
            [(); 3].map(|()| block_on(barrier.wait_async(None)).unwrap())
        },
        |led| assert!((0..3).all(|round| led.iter().filter(|rounds| rounds[round]).count() == 1)),
    );
}

#[test]
fn parties_that_race_a_timeout_cross_together_or_not_at_all() {
    explore(
        2,
        |_, member| block_on(Barrier::open(member, "b", 2).unwrap().wait_async(SOON)).is_ok(),
        |crossed| assert_eq!(crossed[0], crossed[1]),
    );
}

#[test]
fn a_permit_survives_timeouts_and_dropped_waits() {
    explore(
        3,
        |index, member| {
            let semaphore = Semaphore::open(member, "s", 0).unwrap();
            let took = match index {
                0 => semaphore.post(1).is_err(),
                1 => block_on(semaphore.wait(SOON)).is_ok(),
                _ => pin!(semaphore.wait(SOON))
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_ready(),
            };
            meet(member, 3);
            u32::from(took) + u32::from(semaphore.try_wait())
        },
        |permits| assert_eq!(permits.iter().sum::<u32>(), 1),
    );
}

#[test]
fn exactly_the_messages_reported_sent_arrive_in_order() {
    explore(
        2,
        |index, member| {
            let channel = Channel::open(member, "c", 1, 1).unwrap();
            let mut messages = Vec::new();
            if index == 0 {
                messages
                    .extend((0..3).filter(|&n| block_on(channel.send_async([n], SOON)).is_ok()));
                channel.finish().unwrap();
                return messages;
            }
            for timeout in [SOON, SOON, None, None, None] {
                messages.extend(
                    block_on(channel.receive_async(timeout)).ok().flatten().unwrap_or_default(),
                );
            }
            messages
        },
        |messages| assert_eq!(messages[0], messages[1]),
    );
}

#[test]
fn writers_exclude_everyone() {
    explore(
        4,
        |index, member| {
            let mut lock = RwLock::open(member, "l", 1).unwrap();
            let (mode, timeout) =
                [(Mode::Write, None), (Mode::Write, SOON), (Mode::Read, None), (Mode::Read, SOON)]
                    [index as usize];
            if block_on(lock.lock(mode, timeout)).is_err() {
                return timeout.is_some();
            }
            let undisturbed = lock.get(0, 1).unwrap() == [0];
            if mode == Mode::Write {
                lock.set(0, &[1]).unwrap();
                lock.set(0, &[0]).unwrap();
            }
            lock.unlock();
            undisturbed
        },
        |fine| assert_eq!(fine, [true; 4]),
    );
}

#[test]
fn every_party_to_a_deadlock_is_told() {
    explore(
        3,
        |index, member| {
            if index == 2 {
                return ErrorKind::Deadlock;
            }
            let mut locks = ["a", "b"].map(|name| RwLock::open(member, name, 0).unwrap());
            locks.rotate_left(index as usize);
            block_on(locks[0].lock(Mode::Write, None)).unwrap();
            meet(member, 2);
            let kind = block_on(locks[1].lock(Mode::Write, None)).unwrap_err().kind();
            locks[0].unlock();
            kind
        },
        |kinds| assert_eq!(kinds, [ErrorKind::Deadlock; 3]),
    );
}

#[test]
fn a_failure_reaches_waits_on_old_and_new_objects() {
    explore(
        3,
        |index, member| {
            if index == 0 {
                member.finish(false);
                return ErrorKind::Broken;
            }
            let group = WaitGroup::open(member, &index.to_string(), 1).unwrap();
            block_on(group.wait(None)).unwrap_err().kind()
        },
        |kinds| assert_eq!(kinds, [ErrorKind::Broken; 3]),
    );
}

#[test]
fn batches_that_race_timeouts_arrive_whole_and_in_order() {
    explore(
        2,
        |index, member| {
            let channel = Channel::open(member, "c", 3, 1).unwrap();
            let mut messages = Vec::new();
            if index == 0 {
                for pair in [[0, 1], [2, 3], [4, 5]] {
                    let batch = Batch { bytes: pair.into(), lengths: vec![1, 1] };
                    messages.extend(
                        block_on(channel.send_batch(batch, SOON)).map_or(vec![], |()| pair.into()),
                    );
                }
                channel.finish().unwrap();
                return messages;
            }
            for (most, timeout) in
                [(1, SOON), (3, SOON), (1, None), (3, None), (3, None), (3, None)]
            {
                let batch = block_on(channel.receive_batch(most, timeout)).ok().flatten();
                messages.extend(batch.unwrap_or_default().bytes);
            }
            messages
        },
        |messages| assert_eq!(messages[0], messages[1]),
    );
}

#[test]
fn a_select_misses_no_message_and_sees_only_true_deadlocks() {
    explore(
        4,
        |index, member| {
            let channels = ["a", "b"].map(|name| Channel::open(member, name, 1, 1).unwrap());
            if let Some(own) = channels.get(index as usize) {
                (0..2).for_each(|_| block_on(own.send_async([1], None)).unwrap());
                return 0;
            }
            let next = || match block_on(Channel::receive_any(&channels.each_ref(), None)) {
                Ok((_, message)) => message,
                Err(error) if error.kind() == ErrorKind::Deadlock => None,
                Err(error) => panic!("{error}"),
            };
            std::iter::from_fn(next).count()
        },
        |received| assert_eq!(received.iter().sum::<usize>(), 4),
    );
}

#[test]
fn a_blob_reaches_all_who_wait_however_early() {
    explore(
        3,
        |index, member| {
            if index == 0 {
                let mut writer = member.create_blob("b").unwrap();
                writer.append(b"abc").unwrap();
                writer.seal().unwrap();
            }
            block_on(member.blob_async("b", None)).unwrap().size()
        },
        |sizes| assert_eq!(sizes, [3; 3]),
    );
}
