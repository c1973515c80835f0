//! One worker's side of a shared [`Output`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::output::Output;
use super::turns::{BYSTANDER, WriterId};
use crate::wait;

#[derive(Clone)]
pub(crate) struct WorkerOutput(Arc<Writer>);

struct Writer {
    output: Output,
    id: WriterId,
    /// Where the stream ended after this worker's last write.
    mark: AtomicU64,
}

impl WorkerOutput {
    /// A lone worker needs no `whole_lines`.
    pub fn new(output: Output, whole_lines: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(BYSTANDER + 1);
        let id = if whole_lines { NEXT_ID.fetch_add(1, Relaxed) } else { BYSTANDER };
        Self(Arc::new(Writer { output, id, mark: 0.into() }))
    }

    /// Whether what is written to either ends up in the same place.
    pub fn has_target_of(&self, other: &Self) -> bool {
        self.0.output.has_target_of(&other.0.output)
    }

    /// Whether the stream's reader has gone.
    pub fn has_hung_up(&self) -> bool {
        self.0.output.has_hung_up()
    }

    pub fn is_terminal(&self) -> bool {
        self.0.output.is_terminal()
    }

    /// Takes all of `bytes` without waiting. Wait for [`delivered`](Self::delivered) in between.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.mark.fetch_max(self.0.output.push(self.0.id, bytes)?, Relaxed);
        Ok(())
    }

    /// How many of this worker's bytes, and of those ahead of them, are still queued. It is never
    /// zero while the worker has to wait for another's line.
    pub fn backlog(&self) -> io::Result<u64> {
        let queued = self.0.output.backlog(self.0.mark.load(Relaxed))?;
        Ok(queued.max(self.0.output.full_until(self.0.id).is_some().into()))
    }

    pub async fn delivered(&self) -> io::Result<()> {
        let Writer { output, id, mark } = &*self.0;
        let delivery = async {
            output.reached(mark.load(Relaxed)).await?;
            output.has_room_for(*id).await;
            Ok(())
        };
        wait::on(|| "its output to be read".into(), delivery).await
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.output.end(self.id);
    }
}
