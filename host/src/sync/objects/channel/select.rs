//! Waiting on several channels at once.
//!
//! A member can sleep on one object only, so it sleeps on a bell of its own that each channel rings
//! when it changes. To the roster that is a wait like any other, and so deadlocks are still seen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Channel;
use super::state::Ask;
use crate::base::error::{Result, fail};
use crate::sync::core::object::{Logic, Object, Queue, Step};
use crate::wait;

/// Each is locked at every attempt, and named in a deadlock's report.
const MAX_CHANNELS: usize = 256;
const MAX_NAMED: usize = 8;

pub(super) struct Bell {
    has_rung: bool,
    channels: Vec<Arc<Object<super::State>>>,
}

impl Bell {
    pub fn ring(bell: &Object<Self>) {
        bell.update(|bell, _| bell.has_rung = true);
    }
}

impl Logic for Bell {
    const KIND: &str = "channel";
    type Ask = ();
    type Answer = ();

    fn settle(&mut self, queue: &mut Queue<Self>) {
        if self.has_rung {
            queue.drain(..).for_each(|waiter| waiter.answer(Ok(())));
        }
    }
}

/// Takes the bell off its channels, however the wait ends.
struct Hung(Arc<Object<Bell>>);

impl Drop for Hung {
    fn drop(&mut self) {
        for channel in self.0.update(|bell, _| std::mem::take(&mut bell.channels)) {
            channel.update(|state, _| state.bells.retain(|bell| !Arc::ptr_eq(bell, &self.0)));
        }
    }
}

impl Channel {
    /// Receives from the first of `channels` that has a message or has ended, and says which it was.
    pub(crate) async fn receive_any(
        channels: &[&Self],
        timeout: Option<Duration>,
    ) -> Result<(u32, Option<Vec<u8>>)> {
        let Some(first) = channels.first() else {
            fail!(InvalidArgument, "name at least one channel to wait on");
        };
        if channels.len() > MAX_CHANNELS {
            fail!(LimitExceeded, "one call may wait on at most {MAX_CHANNELS} channels");
        }
        let deadline = wait::deadline(timeout);
        // The first pass hangs no bell, since a busy receiver rarely has to wait.
        let mut hung: Option<Hung> = None;
        loop {
            let mut halted = None;
            for (index, channel) in (0..).zip(channels) {
                let step = channel.object.update(|state, queue| {
                    halted = halted.take().or_else(|| state.halted.clone());
                    state.bells.extend(hung.iter().map(|hung| hung.0.clone()));
                    state.attempt(Ask::Receive { most: 1 }, queue)
                })?;
                if let Step::Done(received) = step {
                    return Ok((index, super::single(received)));
                }
            }
            halted.map_or(Ok(()), Err)?;
            if let Some(Hung(bell)) = &hung {
                let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
                let attempt = |bell: &mut Bell, _: &mut _| {
                    Ok(if bell.has_rung { Step::Done(()) } else { Step::Wait(()) })
                };
                bell.wait(&first.member, left, attempt).await?;
            }
            hung = Some(Hung(new_bell(channels).into()));
        }
    }
}

fn new_bell(channels: &[&Channel]) -> Object<Bell> {
    let names = channels.iter().take(MAX_NAMED).map(|channel| channel.object.name.clone());
    let mut names: Vec<String> = names.collect();
    if channels.len() > MAX_NAMED {
        names.push(format!("{} more", channels.len() - MAX_NAMED));
    }
    let channels = channels.iter().map(|channel| channel.object.clone()).collect();
    Object::shown_as(names.join(" or "), Bell { has_rung: false, channels })
}
