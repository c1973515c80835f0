//! One worker's side of a shared [`Output`], which keeps its lines whole.

use std::io;
use std::sync::{Arc, Mutex};

use super::output::{Mark, Output};
use crate::base::lock::lock;

/// A longer line goes out in pieces, so that a guest cannot make the host hold all it prints.
const MAX_HELD_LINE: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct WorkerOutput(Arc<Writer>);

struct Writer {
    output: Output,
    /// Off for a lone worker, whose prompts and progress dots should appear at once.
    whole_lines: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unfinished_line: Vec<u8>,
    mark: Mark,
}

impl WorkerOutput {
    pub fn new(output: Output, whole_lines: bool) -> Self {
        Self(Arc::new(Writer { output, whole_lines, state: Mutex::default() }))
    }

    pub fn is_terminal(&self) -> bool {
        self.0.output.is_terminal()
    }

    /// Takes all of `bytes` without waiting. Wait for [`delivered`](Self::delivered) in between.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        let end_of_lines = match memchr::memrchr(b'\n', bytes) {
            _ if !self.0.whole_lines => bytes.len(),
            Some(newline) => newline + 1,
            None if state.unfinished_line.len() + bytes.len() > MAX_HELD_LINE => bytes.len(),
            None => 0,
        };
        let (lines, rest) = bytes.split_at(end_of_lines);
        if !lines.is_empty() {
            state.mark = self.0.output.push([&state.unfinished_line, lines], false)?;
            state.unfinished_line.clear();
        }
        state.unfinished_line.extend(rest);
        Ok(())
    }

    /// How many of this worker's bytes, and of those ahead of them, are still queued.
    pub fn backlog(&self) -> io::Result<u64> {
        let mark = lock(&self.0.state).mark;
        self.0.output.backlog(mark)
    }

    pub async fn delivered(&self) -> io::Result<()> {
        let mark = lock(&self.0.state).mark;
        self.0.output.reached(mark).await
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let state = lock(&self.state);
        if !state.unfinished_line.is_empty() {
            // The output remembers a failure, for whoever drains it.
            let _ = self.output.push([&state.unfinished_line, b""], true);
        }
    }
}
