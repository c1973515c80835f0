//! What one worker asks of a collective, and whether the workers of a node ask for the same.

use std::fmt;
use std::ops::Range;

use super::reduce::{Element, Operation};
use crate::base::error::{Error, ErrorKind, Result, fail};

/// The longest slice that a guest can hold, and the largest count that MPI takes.
const MAX_BYTES: u64 = i32::MAX as u64;

/// The part of a request that every worker must give alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    Barrier,
    Broadcast {
        root: u32,
        size: usize,
    },
    Reduce {
        operation: Operation,
        element: Element,
        size: usize,
    },
    /// With no root, it gathers to all.
    Gather {
        root: Option<u32>,
        lengths: Vec<u32>,
    },
    AllToAll,
}

impl Collective {
    /// Whether the result replaces the bytes brought, so that one buffer holds both.
    pub fn is_in_place(&self) -> bool {
        matches!(self, Self::Broadcast { .. } | Self::Reduce { .. })
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LENGTHS_SHOWN: usize = 8;
        match self {
            Self::Barrier => f.write_str("a barrier"),
            Self::Broadcast { root, size } => {
                write!(f, "a broadcast of {size} bytes from rank {root}")
            }
            Self::Reduce { operation, element, size } => {
                write!(f, "the {operation} of {} {element}", size / element.size())
            }
            Self::Gather { root, lengths } => {
                let shown = &lengths[..lengths.len().min(LENGTHS_SHOWN)];
                let more = if shown.len() < lengths.len() { " and more" } else { "" };
                let to = root.map_or("all".into(), |root| format!("rank {root}"));
                write!(f, "a gather of {shown:?}{more} bytes to {to}")
            }
            Self::AllToAll => f.write_str("an all-to-all"),
        }
    }
}

/// A request that has been checked as far as one worker can.
#[derive(Clone)]
pub(crate) struct Plan {
    pub call: Collective,
    /// Where each rank's piece starts in the result, and then where the last one ends.
    edges: Vec<u32>,
    pub result_size: usize,
}

impl Plan {
    /// `brought` has the length of each piece that `rank` brings. `expected` has the lengths that an
    /// all-to-all is to receive.
    pub(super) fn new(
        call: Collective,
        brought: &[usize],
        expected: &[u32],
        rank: u32,
        ranks: u32,
    ) -> Result<Self> {
        if let Collective::Broadcast { root, .. } | Collective::Gather { root: Some(root), .. } =
            call
            && root >= ranks
        {
            fail!(OutOfRange, "the root is {root}, but the group has {ranks} ranks");
        }
        let (mut edges, mut receives) = (Vec::new(), true);
        match &call {
            Collective::Reduce { element, size, .. } if size % element.size() != 0 => {
                fail!(InvalidArgument, "{size} bytes are not a whole number of {element}")
            }
            Collective::Gather { root, lengths } => {
                edges = edges_of(lengths, ranks)?;
                let own = lengths[rank as usize] as usize;
                if brought != [own] {
                    fail!(InvalidArgument, "its own length is {own}, but it brings {brought:?}");
                }
                receives = root.is_none_or(|root| root == rank);
            }
            Collective::AllToAll => {
                edges = edges_of(expected, ranks)?;
                if brought.len() != ranks as usize {
                    fail!(InvalidArgument, "it brings {} pieces for {ranks} ranks", brought.len());
                }
            }
            _ => {}
        }
        let result_size = match call {
            Collective::Broadcast { size, .. } | Collective::Reduce { size, .. } => size,
            _ => edges.last().filter(|_| receives).map_or(0, |&end| end as usize),
        };
        check_size(result_size as u64)?;
        Ok(Self { call, edges, result_size })
    }

    /// Where the pieces from these ranks go in the result.
    pub fn place_of(&self, ranks: Range<u32>) -> Range<usize> {
        self.edges[ranks.start as usize] as usize..self.edges[ranks.end as usize] as usize
    }

    /// Fails unless this plan of `receiver`'s has room for exactly the piece that `sender` brings it.
    pub fn check_piece(&self, sender: u32, receiver: u32, brought: usize) -> Result<()> {
        let expected = self.place_of(sender..sender + 1).len();
        if expected != brought {
            fail!(
                InvalidArgument,
                "rank {sender} brings {brought} bytes for rank {receiver}, which expects {expected}"
            );
        }
        Ok(())
    }
}

/// Says that two workers asked for different things.
pub(crate) fn disagreement(one: impl fmt::Display, other: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("workers disagree: {one}, but {other}"))
}

fn edges_of(lengths: &[u32], ranks: u32) -> Result<Vec<u32>> {
    if lengths.len() != ranks as usize {
        fail!(InvalidArgument, "it gives {} lengths for {ranks} ranks", lengths.len());
    }
    check_size(lengths.iter().copied().map(u64::from).sum())?;
    let ends = lengths.iter().scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    Ok(std::iter::once(0).chain(ends).collect())
}

fn check_size(size: u64) -> Result<()> {
    if size > MAX_BYTES {
        fail!(LimitExceeded, "one worker's result must be under 2 GiB, not {size} bytes");
    }
    Ok(())
}
