//! Mismatched calls are undefined in MPI, and guests choose the calls. So before any guest's bytes
//! move, every node tells every other what it is about to do, in a record of a fixed size.

use super::wire::Wire;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::text;
use crate::collective::{Collective, disagreement};

const DIGEST: usize = 32;
/// A tag, a digest and words for messages. It is small enough for MPI's fastest way of sending.
const RECORD: usize = 192;

const PROCEED: u8 = 0;
const REFUSE: u8 = 1;
const FINISH: u8 = 2;

/// What a node is about to do.
pub(super) enum Intent<'a> {
    Collective {
        group: &'a str,
        call: &'a Collective,
    },
    /// Its workers' requests are wrong.
    Refuse(&'a Error),
    Finish,
}

impl Intent<'_> {
    fn record(&self) -> Vec<u8> {
        let (tag, exact, words) = match self {
            Self::Collective { group, call } => (
                PROCEED,
                format!("{group:?} {call:?}"),
                format!("{call} in group {}", text::word(group)),
            ),
            Self::Refuse(error) => (REFUSE, String::new(), error.to_string()),
            Self::Finish => (FINISH, String::new(), String::new()),
        };
        let digest = blake3::hash(exact.as_bytes());
        let mut record = [&[tag][..], digest.as_bytes(), words.as_bytes()].concat();
        record.resize(RECORD, 0);
        record
    }
}

/// Whether all nodes intend the same. None if the wait for them was given up.
pub(super) fn agree(
    wire: &Wire,
    intent: &Intent<'_>,
    give_up: impl FnMut() -> bool,
) -> Option<Result<()>> {
    let all = wire.gather(intent.record(), give_up)?;
    Some(match intent {
        Intent::Refuse(error) => Err(Error::clone(error)),
        _ => judge(all.as_chunks().0, matches!(intent, Intent::Finish)),
    })
}

fn judge(records: &[[u8; RECORD]], is_finishing: bool) -> Result<()> {
    let with_tag = |tag: u8| records.iter().position(|record| record[0] == tag);
    let words = |node: usize| {
        String::from_utf8_lossy(&records[node][1 + DIGEST..]).trim_end_matches('\0').to_owned()
    };
    if let Some(node) = with_tag(REFUSE) {
        return Err(Error::new(
            ErrorKind::InvalidArgument,
            format!("node {node}: {}", words(node)),
        ));
    }
    if let Some(node) = with_tag(FINISH).filter(|_| !is_finishing) {
        let cause = format!("node {node} has ended, so it can never join this collective");
        return Err(Error::new(ErrorKind::Deadlock, cause));
    }
    match records.iter().position(|record| record[..=DIGEST] != records[0][..=DIGEST]) {
        Some(node) => Err(disagreement(
            format_args!("node 0 asks for {}", words(0)),
            format_args!("node {node} asks for {}", words(node)),
        )),
        None => Ok(()),
    }
}
