//! Takes turns among the writers of one stream, so that their lines stay whole.
//!
//! An unfinished line goes out at once, and its writer owns the stream until it ends the line. What
//! the others write meanwhile is held.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A writer that has this much held must wait, so that a guest cannot make the host keep all it prints.
const MAX_HELD: usize = 1 << 20;
/// A writer that has this much held is not waiting as it should.
const MAX_HELD_UNASKED: usize = 4 * MAX_HELD;
/// How long it waits before the owner's line is broken. The owner might be waiting for it in turn.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) type WriterId = u64;
/// The embedder, and guests that are alone in their teams. Their text never owns the stream.
pub(super) const BYSTANDER: WriterId = 0;

type Emit<'a> = &'a mut dyn FnMut(&[u8]);

#[derive(Debug, Default)]
pub(super) struct Turns {
    owner: Option<WriterId>,
    /// What other writers have written during the owner's line. It is empty while there is no owner.
    held: VecDeque<Held>,
    patience_ends: Option<Instant>,
    /// The writer whose present line has been broken once, so that nobody waits for the rest of it.
    overdue: Option<WriterId>,
    /// True if the last line will not be finished, so the next text must start a new one.
    line_left_open: bool,
}

#[derive(Debug)]
struct Held {
    writer: WriterId,
    bytes: Vec<u8>,
    has_ended: bool,
}

impl Turns {
    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn write(&mut self, writer: WriterId, bytes: &[u8], emit: Emit<'_>) {
        if self.owner.is_some_and(|owner| owner != writer) {
            if self.hold(writer, bytes) > MAX_HELD_UNASKED {
                self.break_line(emit);
            }
        } else if self.holds_any()
            && let Some(newline) = memchr::memrchr(b'\n', bytes)
        {
            let (lines, rest) = bytes.split_at(newline + 1);
            self.send(writer, lines, emit);
            self.hold(writer, rest);
            self.release(emit);
        } else {
            self.send(writer, bytes, emit);
        }
    }

    /// `writer` will write no more.
    pub fn end(&mut self, writer: WriterId, emit: Emit<'_>) {
        if self.owner == Some(writer) {
            self.break_line(emit);
        } else if let Some(held) = self.held.iter_mut().find(|held| held.writer == writer) {
            held.has_ended = true;
        }
    }

    /// Until when `writer` must wait before it writes more. A stream that is itself behind may be
    /// what keeps the owner from finishing, so that time does not count against the owner.
    pub fn full_until(
        &mut self,
        writer: WriterId,
        stream_is_behind: bool,
        emit: Emit<'_>,
    ) -> Option<Instant> {
        while self.held.iter().any(|held| held.writer == writer && held.bytes.len() >= MAX_HELD) {
            let now = Instant::now();
            if stream_is_behind {
                self.patience_ends = None;
            }
            let end = *self.patience_ends.get_or_insert(now + PATIENCE);
            if now < end && self.overdue != self.owner {
                return Some(end);
            }
            self.break_line(emit);
        }
        None
    }

    /// Sends all that is held.
    pub fn flush(&mut self, emit: Emit<'_>) {
        while self.holds_any() {
            self.break_line(emit);
        }
    }

    /// Returns how much `writer` now has held.
    fn hold(&mut self, writer: WriterId, bytes: &[u8]) -> usize {
        if let Some(held) = self.held.iter_mut().find(|held| held.writer == writer) {
            held.bytes.extend(bytes);
            return held.bytes.len();
        }
        self.held.push_back(Held { writer, bytes: bytes.into(), has_ended: false });
        bytes.len()
    }

    fn send(&mut self, writer: WriterId, bytes: &[u8], emit: Emit<'_>) {
        let Some(&last) = bytes.last() else { return };
        if std::mem::take(&mut self.line_left_open) {
            emit(b"\n");
        }
        emit(bytes);
        if self.overdue == Some(writer) && bytes.contains(&b'\n') {
            self.overdue = None;
        }
        self.owner = (last != b'\n' && writer != BYSTANDER).then_some(writer);
    }

    fn break_line(&mut self, emit: Emit<'_>) {
        self.overdue = self.owner.take();
        self.line_left_open = true;
        self.release(emit);
    }

    /// Sends the held lines that are whole, and gives the stream to the first that is not.
    fn release(&mut self, emit: Emit<'_>) {
        self.patience_ends = None;
        let mut unfinished = std::mem::take(&mut self.held);
        unfinished.retain_mut(|held| {
            let end_of_lines = memchr::memrchr(b'\n', &held.bytes).map_or(0, |newline| newline + 1);
            self.send(held.writer, &held.bytes[..end_of_lines], emit);
            held.bytes.drain(..end_of_lines);
            !held.bytes.is_empty()
        });
        while self.owner.is_none()
            && let Some(Held { writer, bytes, has_ended }) = unfinished.pop_front()
        {
            self.send(writer, &bytes, emit);
            if has_ended {
                self.owner = None;
                self.line_left_open = true;
            }
        }
        self.held = unfinished;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_writes_interleave_every_line_arrives_whole_and_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text = |writer: u64| {
                String::from_iter((0..20).map(|n| format!("{writer} {n}\n")))
                    + &format!("{writer} end")
            };
            let mut writers = Vec::from_iter((1..=4).map(|id| (id, text(id).into_bytes())));
            let (mut turns, mut stream) = (Turns::default(), Vec::new());
            let emit = &mut |bytes: &[u8]| stream.extend_from_slice(bytes);
            while !writers.is_empty() {
                let chosen = random.usize(..writers.len());
                let (id, rest) = &mut writers[chosen];
                let piece = Vec::from_iter(rest.drain(..random.usize(..12).min(rest.len())));
                turns.write(*id, &piece, emit);
                if rest.is_empty() {
                    turns.end(writers.remove(chosen).0, emit);
                }
            }
            let stream = String::from_utf8(stream).unwrap();
            for id in 1..=4 {
                let own = stream.lines().filter(|line| line.starts_with(&format!("{id} ")));
                assert_eq!(Vec::from_iter(own).join("\n"), text(id), "seed {seed}");
            }
            assert_eq!(stream.lines().count(), 4 * 21);
        }
    }
}
