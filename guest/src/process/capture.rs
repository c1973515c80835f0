//! Feeds a pipeline and drains it at the same time.

use std::io::{self, Read, Write};

use wasip2::clocks::monotonic_clock;
use wasip2::io::poll::poll;

use crate::stream::Deadline;
use crate::{Error, ErrorKind, Reader, Result, Writer};

const CHUNK: usize = 64 << 10;

/// Each stream is closed as it ends. After an error the others are left open, for the caller to
/// close once it has killed the pipeline.
pub(super) fn run(
    stdin: &mut Option<Writer>,
    mut input: &[u8],
    readers: [&mut Option<Reader>; 2],
    deadline: Deadline,
    max_bytes: usize,
) -> Result<[Vec<u8>; 2]> {
    let mut outputs = readers.map(|reader| (reader, Vec::new()));
    let (mut chunk, mut total) = (vec![0; CHUNK], 0);
    loop {
        stdin.take_if(|_| input.is_empty());
        let open = outputs.iter().filter_map(|(reader, _)| reader.as_ref());
        let mut events: Vec<_> = open.map(Reader::subscribe).collect();
        events.extend(stdin.as_ref().map(Writer::subscribe));
        if events.is_empty() {
            return Ok(outputs.map(|(_, bytes)| bytes));
        }
        events.extend(deadline.limit(None).map(monotonic_clock::subscribe_duration));
        // The indexes follow the order in which the open streams were listed.
        let ready = poll(&Vec::from_iter(&events));
        let mut is_ready = (0..).map(|index| ready.contains(&index));
        deadline.check()?;

        for (slot, bytes) in &mut outputs {
            if let Some(reader) = slot
                && is_ready.next() == Some(true)
            {
                let count = reader.read(&mut chunk)?;
                total += count;
                if total > max_bytes {
                    let message = format!(
                        "the pipeline wrote more than {max_bytes} bytes: stream its output, or raise `max_output`"
                    );
                    return Err(Error::new(ErrorKind::LimitExceeded, message));
                }
                bytes.extend(&chunk[..count]);
                slot.take_if(|_| count == 0);
            }
        }
        if let Some(writer) = stdin
            && is_ready.next() == Some(true)
        {
            input = match writer.write(input) {
                // A program need not read all of its input.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => b"",
                written => &input[written?..],
            };
        }
    }
}
