//! A parallel loop with a typed result, on top of the collectives.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::collective::Group;
use crate::{Error, ErrorKind, Result};

/// A failure travels as a value does, so that no worker is left waiting for one that has given up.
type Outcome<T> = Result<T, String>;

impl Group {
    /// Maps every number of `range`, each worker its own share, and reduces the results to one, which
    /// all workers get. It is `None` if the range is empty. This needs the feature `serde`.
    ///
    /// ```no_run
    /// let group = lockgate_guest::collective::Group::open("job")?;
    /// let longest = group.map_reduce(0..1000, |n| (n.count_ones(), format!("{n:b}")), Ord::max)?;
    /// # Ok::<(), lockgate_guest::Error>(())
    /// ```
    ///
    /// `reduce` gets its arguments in the order of the range, so it must be associative but need not be
    /// commutative. Each worker's result travels in the postcard format, which cannot carry types that
    /// skip, flatten or leave untagged any of their parts. All workers get `invalid-argument` if a
    /// result cannot travel, or if their ranges differ.
    pub fn map_reduce<T: Serialize + DeserializeOwned>(
        &self,
        range: Range<u64>,
        map: impl FnMut(u64) -> T,
        mut reduce: impl FnMut(T, T) -> T,
    ) -> Result<Option<T>> {
        let own = self.place().share(range.clone()).map(map).reduce(&mut reduce);
        let own = encode(Ok(((range.start, range.end), own)));
        let total = self.gather(0, &own)?.map(|all| {
            encode(all.iter().try_fold(None, |total, bytes| {
                let ((start, end), part): (_, Option<T>) = decode(bytes)?;
                if (start..end) != range {
                    return Err(format!("one worker maps {range:?}, and another {start}..{end}"));
                }
                Ok(total.into_iter().chain(part).reduce(&mut reduce))
            }))
        });
        let total = self.all_gather(&total.unwrap_or_default())?.into_items();
        decode(&total).map_err(|cause| Error::new(ErrorKind::InvalidArgument, cause))
    }
}

fn encode<T: Serialize>(outcome: Outcome<T>) -> Vec<u8> {
    postcard::to_allocvec(&outcome)
        .unwrap_or_else(|cause| encode::<()>(Err(format!("a result cannot be encoded: {cause}"))))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((outcome, [])) => outcome,
        Ok(_) => Err("a result does not decode as it was encoded".into()),
        Err(cause) => Err(format!("a result cannot be decoded: {cause}")),
    }
}
