//! Feeds a pipeline and drains it at the same time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::pipeline::{Pipeline, PipelineStatus};
use super::stream::{Reader, Writer};
use crate::base::error::{ErrorKind, Result, fail};

/// The host holds it all before the guest gets any.
const MAX_CAPTURE: usize = 128 << 20;
const CHUNK: usize = 64 << 10;

pub(crate) struct Captured {
    pub outcome: PipelineStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub(crate) async fn run(
    mut pipeline: Pipeline,
    input: &[u8],
    max_bytes: usize,
) -> Result<Captured> {
    let (limit, total) = (max_bytes.min(MAX_CAPTURE), AtomicUsize::new(0));
    let feeding = feed(pipeline.stdin.take(), input);
    let (stdout, stderr) = (pipeline.stdout.take(), pipeline.stderr.take());
    let finishing = async {
        let (stdout, stderr) =
            tokio::try_join!(drain(stdout, &total, limit), drain(stderr, &total, limit))?;
        Ok(Captured { outcome: pipeline.wait(None).await?, stdout, stderr })
    };
    // Input that is left when the pipeline has finished has nobody to go to.
    tokio::select! {
        biased;
        Err(error) = feeding => Err(error),
        captured = finishing => captured,
    }
}

async fn feed(writer: Option<Writer>, mut input: &[u8]) -> Result<()> {
    while let (Some(writer), false) = (&writer, input.is_empty()) {
        match writer.write(input, None).await {
            Ok(count) => input = &input[count..],
            // A program need not read all of its input.
            Err(error) if error.kind() == ErrorKind::Closed => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn drain(reader: Option<Reader>, total: &AtomicUsize, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(reader) = &reader {
        let chunk = reader.read(CHUNK, None).await?;
        if chunk.is_empty() {
            break;
        }
        if total.fetch_add(chunk.len(), Relaxed) + chunk.len() > limit {
            fail!(
                LimitExceeded,
                "the pipeline wrote more than {limit} bytes: stream its output instead"
            );
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}
