//! Adds every worker's counts to worker 0's, and then every node's to node 0's.

use lockgate_guest::collective::Group;
use lockgate_guest::sync::{Channel, Semaphore};
use lockgate_guest::{Result, team};

use crate::counts::Counts;

const MESSAGE: usize = 64 << 10;
/// A record is a count of 8 bytes, a length of 4, and the word.
const HEADER: usize = 12;

/// The node's counts for worker 0, and none for the others.
pub fn within_node(mut counts: Counts) -> Result<Option<Counts>> {
    let team::Place { index, count } = team::worker();
    if count == 1 {
        return Ok(Some(counts));
    }
    let channel = Channel::open("counts", 64, count - 1)?;
    if index > 0 {
        return send(counts, &channel).map(|()| None);
    }
    let mut pending = Vec::new();
    while let Some(message) = channel.receive()? {
        pending.extend(message);
        let mut rest = &pending[..];
        while let Some((word, count)) = next_record(&mut rest) {
            counts.add(word, count);
        }
        pending.drain(..pending.len() - rest.len());
    }
    Ok(Some(counts))
}

/// The job's counts for rank 0, and none for the others. Each worker brings what `within_node` gave it.
pub fn across_nodes(job: &Group, counts: Option<Counts>) -> Result<Option<Counts>> {
    let mut records = Vec::new();
    if let Some(counts) = counts.as_ref().filter(|_| job.rank() > 0) {
        counts.iter().for_each(|(word, count)| push_record(&mut records, word, count));
    }
    let Some((all, mut counts)) = job.gather(0, &records)?.zip(counts) else { return Ok(None) };
    let mut rest = all.items();
    while let Some((word, count)) = next_record(&mut rest) {
        counts.add(word, count);
    }
    Ok(Some(counts))
}

fn send(counts: Counts, channel: &Channel) -> Result<()> {
    // A word may be longer than a message, so senders take turns.
    let turns = Semaphore::open("turn", 1)?;
    let _turn = turns.acquire()?;
    let mut pending = Vec::with_capacity(MESSAGE + HEADER);
    for (word, count) in counts.iter() {
        push_record(&mut pending, word, count);
        if pending.len() >= MESSAGE {
            pending.chunks(2 * MESSAGE).try_for_each(|message| channel.send(message))?;
            pending.clear();
        }
    }
    channel.send(&pending)?;
    // The instance is about to go, and freeing each word first would only hold up the run.
    std::mem::forget(counts);
    channel.finish()
}

fn push_record(bytes: &mut Vec<u8>, word: &[u8], count: u64) {
    bytes.extend(count.to_le_bytes());
    bytes.extend((word.len() as u32).to_le_bytes());
    bytes.extend(word);
}

fn next_record<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], u64)> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (word, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    Some((word, u64::from_le_bytes(*count)))
}
