//! Where this instance stands in a parallel job, and its share of the work. It needs no grant.

use std::ops::Range;

use crate::bindings::team;

/// One of `count`, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Which one this is.
    pub index: u32,
    /// How many there are.
    pub count: u32,
}

impl Place {
    /// This place's part of `range`. The parts are in order, cover it exactly, and differ in length
    /// by at most one.
    ///
    /// ```
    /// let place = lockgate_guest::team::Place { index: 2, count: 3 };
    /// assert_eq!(place.share(10..20), 16..20);
    /// ```
    pub fn share(self, range: Range<u64>) -> Range<u64> {
        let length = u128::from(range.end.saturating_sub(range.start));
        let edge = |index: u128| range.start + (length * index / u128::from(self.count)) as u64;
        edge(self.index.into())..edge(u128::from(self.index) + 1)
    }
}

/// This worker among those of its node.
pub fn worker() -> Place {
    let team::Place { index, count } = team::worker();
    Place { index, count }
}

/// This node among those of the job: 0 of 1 unless the operator gave `--node`.
pub fn node() -> Place {
    let team::Place { index, count } = team::node();
    Place { index, count }
}

/// This worker's part of `range`, across all nodes. They need not have equally many workers.
pub fn share(range: Range<u64>) -> Range<u64> {
    worker().share(node().share(range))
}

/// This worker's part of `items`, likewise.
pub fn share_of<T>(items: &[T]) -> &[T] {
    let mine = share(0..items.len() as u64);
    &items[mine.start as usize..mine.end as usize]
}
