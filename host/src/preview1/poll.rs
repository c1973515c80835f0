//! `poll_oneoff`

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::abi;
use super::import::{ImportCall, Reply, finish};
use super::table::Object;
use crate::wait;

const MAX_SUBSCRIPTIONS: u32 = 4096;
const SUBSCRIPTION_BYTES: usize = 48;
const EVENT_BYTES: usize = 32;

const CLOCK: u64 = 0;
const FD_READ: u64 = 1;
const FD_WRITE: u64 = 2;
const EVENT_FLAG_HANGUP: u64 = 1;

struct Subscription {
    user_data: u64,
    tag: u64,
    awaits: Awaited,
}

enum Awaited {
    /// None for a time that is too far off to represent.
    Time(Option<Instant>),
    Stream(u32),
    /// There is nothing to wait for. It holds the number of bytes to read, or the error.
    Nothing(Result<u64, Errno>),
}

impl ImportCall<'_> {
    pub fn poll_oneoff(&mut self, input: u32, output: u32, count: u32, result: u32) -> Reply {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
            return Err(Errno::INVAL.into());
        }
        let (words, _) = self.memory.bytes(input, count as usize * SUBSCRIPTION_BYTES)?.as_chunks();
        let words = Vec::from_iter(words.iter().copied().map(u64::from_le_bytes));
        let subscriptions = words.as_chunks().0.iter().map(|words| self.subscribe(words));
        let subscriptions = subscriptions.collect::<Result<Vec<_>, _>>()?;

        let ready_streams = self.wait_for_any(&subscriptions)?;
        let now = Instant::now();
        let mut events = Vec::new();
        for Subscription { user_data, tag, awaits } in subscriptions {
            let outcome = match awaits {
                Awaited::Time(Some(at)) if at <= now => Ok(0),
                Awaited::Stream(fd) if ready_streams.contains(&fd) => Ok(1),
                Awaited::Nothing(outcome) => outcome,
                _ => continue,
            };
            let error = u64::from(outcome.err().map_or(0, abi::error_number));
            let has_hung_up = matches!(awaits, Awaited::Stream(fd)
                if self.state.table.entry(fd).is_ok_and(|it| it.object.has_hung_up()));
            let flags = if has_hung_up { EVENT_FLAG_HANGUP } else { 0 };
            let words = [user_data, error | tag << 16, outcome.unwrap_or(0), flags];
            events.extend(words.into_iter().flat_map(u64::to_le_bytes));
        }
        self.memory.store(output, &events)?;
        self.memory.store_u32(result, events.len() / EVENT_BYTES)
    }

    fn subscribe(&mut self, words: &[u64; SUBSCRIPTION_BYTES / 8]) -> Result<Subscription, Errno> {
        let [user_data, tag, id, timeout, _precision, flags] = *words;
        let (tag, id) = (tag & 0xff, id as u32);
        let awaits = match (tag, self.state.table.entry(id).map(|entry| &entry.object)) {
            (CLOCK, _) => {
                let is_absolute = flags & 1 != 0;
                let passed = if is_absolute { self.now(id)? } else { Duration::ZERO };
                Awaited::Time(wait::deadline(Some(
                    Duration::from_nanos(timeout).saturating_sub(passed),
                )))
            }
            (FD_READ, Ok(Object::Input { .. })) | (FD_WRITE, Ok(Object::Output { .. })) => {
                Awaited::Stream(id)
            }
            (FD_READ | FD_WRITE, Ok(Object::Opened(opened))) => {
                let size = opened.descriptor.file().and_then(|file| file.size());
                Awaited::Nothing(size.map(|size| size.saturating_sub(opened.position)))
            }
            (FD_READ | FD_WRITE, _) => Awaited::Nothing(Err(Errno::BADF)),
            _ => return Err(Errno::INVAL),
        };
        Ok(Subscription { user_data, tag, awaits })
    }

    /// Returns the standard streams that are ready by then.
    fn wait_for_any(&mut self, subscriptions: &[Subscription]) -> Reply<BTreeSet<u32>> {
        let mut deadline = None::<Instant>;
        let mut wanted = BTreeSet::new();
        for subscription in subscriptions {
            let at = match subscription.awaits {
                Awaited::Time(at) => at,
                Awaited::Nothing(_) => Some(Instant::now()),
                Awaited::Stream(fd) => {
                    wanted.insert(fd);
                    None
                }
            };
            deadline = deadline.into_iter().chain(at).min();
        }
        let streams = self.state.table.objects().filter(|(fd, _)| wanted.contains(fd));
        let mut waits = Vec::from_iter(streams.filter_map(|(fd, object)| match object {
            Object::Input { stream, .. } => Some((fd, stream.ready())),
            Object::Output { stream, .. } => Some((fd, stream.ready())),
            Object::Opened(_) => None,
        }));
        let any_stream = poll_fn(|cx| {
            let ready = waits
                .iter_mut()
                .filter_map(|(fd, wait)| wait.as_mut().poll(cx).is_ready().then_some(*fd));
            let ready = BTreeSet::from_iter(ready);
            if ready.is_empty() { Poll::Pending } else { Poll::Ready(ready) }
        });
        let timer = wait::on(|| "a timer".into(), wait::until(deadline));
        finish(&self.state.cancel, async {
            Ok::<_, Errno>(wait::unless(timer, any_stream).await.unwrap_or_default())
        })
    }
}
