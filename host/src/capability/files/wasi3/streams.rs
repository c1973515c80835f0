//! Streams of a file's bytes, and of a folder's entries.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::io::Errno;
use wasmtime::component::{Destination, StreamProducer, StreamReader, StreamResult, VecBuffer};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::p3::bindings::filesystem::types::{DirectoryEntry, ErrorCode};

use super::convert::{descriptor_type, error_code};
use super::start;
use crate::base::quota::Charge;
use crate::bind::{Allowance, ByteSink, ByteSource, Has, Outcome, Reporter, Task};
use crate::capability::files::binding::{This, next_entry};
use crate::capability::files::{File, Listing, State};

/// The most entries that one read of a folder brings.
const MAX_ENTRIES: usize = 64;

type Opened<Item> = ((StreamReader<Item>, Outcome<ErrorCode>),);

struct Reader {
    file: Arc<File>,
    position: u64,
}

struct Writer {
    file: Arc<File>,
    /// None if it appends.
    position: Option<u64>,
}

pub(super) fn read_via_stream<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (this, position): (This, u64),
) -> Result<Opened<u8>> {
    let host = store.data_mut().view();
    let file =
        host.table.get(&this)?.file_to_read().and_then(|file| only_if(file.is_readable, file));
    let reader = file.map(|file| Reader { file, position });
    Ok((Allowance::of(&host).stream_from(store, reader.map_err(error_code))?,))
}

pub(super) fn write_via_stream<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    this: This,
    data: StreamReader<u8>,
    position: Option<u64>,
) -> Result<(Outcome<ErrorCode>,)> {
    let host = store.data_mut().view();
    let file = host.table.get(&this)?.file().and_then(|file| only_if(file.is_writable, file));
    let writer = file.map(|file| Writer { file, position });
    Ok((Allowance::of(&host).stream_into(store, data, writer.map_err(error_code))?,))
}

fn only_if(is_open_for_it: bool, file: &Arc<File>) -> Result<Arc<File>, Errno> {
    is_open_for_it.then(|| file.clone()).ok_or(Errno::BADF)
}

impl ByteSource for Reader {
    type Error = ErrorCode;

    fn poll_read(
        &mut self,
        _: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<Option<usize>, ErrorCode>> {
        let count = self.file.read_at(buffer, self.position).map_err(error_code)?;
        self.position += count as u64;
        Poll::Ready(Ok((count > 0 || buffer.is_empty()).then_some(count)))
    }
}

impl ByteSink for Writer {
    type Error = ErrorCode;

    fn poll_write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize, ErrorCode>> {
        let count = self.file.write_at(bytes, self.position).map_err(error_code)?;
        self.position = self.position.map(|position| position + count as u64);
        let is_stuck = count == 0 && !bytes.is_empty();
        Poll::Ready(if is_stuck { Err(ErrorCode::InsufficientSpace) } else { Ok(count) })
    }
}

struct Entries {
    listing: Task<Result<Listing, Errno>>,
    /// Pays for the task, if it had to wait for an approval.
    _charge: Option<Charge>,
    reporter: Reporter<ErrorCode>,
}

pub(super) fn read_directory<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (this,): (This,),
) -> Result<Opened<DirectoryEntry>> {
    let host = store.data_mut().view();
    let (files, folder) = (host.state.files.clone(), host.table.get(&this)?.clone());
    let (listing, _charge) = start(&host, async move { files.list(&folder).await })?;
    let (mut reporter, outcome) = Reporter::new(&mut store)?;
    if let Task::Done(Err(errno)) = listing {
        reporter.end(Some(error_code(errno)));
    }
    Ok(((StreamReader::new(store, Entries { listing, _charge, reporter })?, outcome),))
}

impl<T: Has<State>> StreamProducer<T> for Entries {
    type Item = DirectoryEntry;
    type Buffer = VecBuffer<DirectoryEntry>;

    fn poll_produce<'a>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut store: StoreContextMut<'a, T>,
        mut destination: Destination<'a, Self::Item, Self::Buffer>,
        is_withdrawn: bool,
    ) -> Poll<Result<StreamResult>> {
        let Self { listing, reporter, .. } = self.get_mut();
        let _ = pin!(listing.finished()).poll(cx);
        let listing = match listing {
            Task::Done(Ok(listing)) => listing,
            Task::Done(Err(errno)) => {
                return Poll::Ready(Ok(reporter.end(Some(error_code(*errno)))));
            }
            Task::Running(_) if is_withdrawn => return Poll::Ready(Ok(StreamResult::Cancelled)),
            Task::Running(_) => return Poll::Pending,
        };
        let wanted = destination.remaining(&mut store).unwrap_or(MAX_ENTRIES).min(MAX_ENTRIES);
        let (state, mut entries) = (store.data_mut().view().state, Vec::new());
        let result = loop {
            if entries.len() == wanted {
                break StreamResult::Completed;
            }
            match next_entry(state, listing) {
                Ok(Some(entry)) => entries
                    .push(DirectoryEntry { type_: descriptor_type(entry.type_), name: entry.name }),
                ended => break reporter.end(ended.err().map(error_code)),
            }
        };
        destination.set_buffer(entries.into());
        Poll::Ready(Ok(result))
    }
}
