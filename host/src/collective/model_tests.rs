//! Collectives on one node, under thousands of seeded schedules.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::thread;

use super::{Collective, Element, Group, Operation};
use crate::base::error::{ErrorKind, Result};
use crate::sync::Member;
use crate::sync::model_tests::{SOON, explore};

/// Adds up `count` copies of each worker's index plus one. Over 64 bytes in all, they share the work.
async fn sum(member: &Member, index: u32, count: usize, timeout: Option<Duration>) -> Result<i64> {
    let group = Group::open(member, index, "g", None)?;
    let mut bytes = i64::from(index + 1).to_le_bytes().repeat(count);
    let call =
        Collective::Reduce { operation: Operation::Sum, element: Element::I64, size: bytes.len() };
    group.perform(group.plan(call, &[], &[]), &[], &mut bytes, timeout).await?;
    let sums = bytes.as_chunks().0;
    assert!(sums.iter().all(|sum| *sum == sums[0]), "a sum is partial");
    Ok(i64::from_le_bytes(sums[0]))
}

#[test]
fn collectives_in_a_row_never_mix() {
    explore(
        3,
        |index, member| {
            [1, 5, 5, 1].map(|count| block_on(sum(member, index, count, None)).unwrap())
        },
        |sums| assert_eq!(sums, [[6; 4]; 3]),
    );
}

#[test]
fn workers_that_race_a_timeout_all_have_the_result_or_none_does() {
    explore(
        2,
        |index, member| block_on(sum(member, index, 5, SOON)).map_err(|error| error.kind()),
        |sums| assert!(sums == [Ok(3); 2] || sums == [Err(ErrorKind::TimedOut); 2], "{sums:?}"),
    );
}

#[test]
fn all_who_disagree_are_told_and_can_go_on() {
    explore(
        3,
        |index, member| {
            let refused = block_on(sum(member, index, 5 + index as usize / 2, None));
            (refused.unwrap_err().kind(), block_on(sum(member, index, 5, None)).unwrap())
        },
        |results| assert_eq!(results, [(ErrorKind::InvalidArgument, 6); 3]),
    );
}

#[test]
fn nobody_touches_the_buffer_of_a_worker_that_was_stopped() {
    explore(
        3,
        |index, member| {
            if index < 2 {
                return block_on(sum(member, index, 5, None)).ok().is_none_or(|sum| sum == 6);
            }
            let (group, mut bytes) = (Group::open(member, 2, "g", None).unwrap(), [0; 40]);
            bytes.copy_from_slice(&3i64.to_le_bytes().repeat(5));
            let call =
                Collective::Reduce { operation: Operation::Sum, element: Element::I64, size: 40 };
            {
                let mut call =
                    pin!(group.perform(group.plan(call, &[], &[]), &[], &mut bytes, None));
                let _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                thread::yield_now();
            }
            bytes.fill(0xee);
            thread::yield_now();
            member.finish(false);
            std::hint::black_box(bytes) == [0xee; 40]
        },
        |fine| assert_eq!(fine, [true; 3]),
    );
}
