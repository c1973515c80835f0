//! Limits how many connections the host holds for its clients.
//!
//! TCP does not say whether a client that has stopped sending still waits for an answer, or has gone.
//! Such a connection keeps its slot only until another needs it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::base::lock::lock;

/// How long a new connection waits for one that is closing.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Slots {
    free: Arc<Semaphore>,
    /// Sending on one of these ends a connection that has offered its slot. The oldest is first.
    offers: Mutex<VecDeque<oneshot::Sender<()>>>,
}

/// Dropping it frees the slot.
pub(super) struct Slot {
    slots: Arc<Slots>,
    _permit: OwnedSemaphorePermit,
}

impl Slots {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { free: Semaphore::new(count).into(), offers: Mutex::default() })
    }

    /// None if every slot belongs to a connection that is in use.
    pub async fn take(self: &Arc<Self>) -> Option<Slot> {
        if self.free.available_permits() == 0 {
            let mut offers = lock(&self.offers);
            while offers.pop_front().is_some_and(|offer| offer.send(()).is_err()) {}
        }
        let permit = tokio::time::timeout(PATIENCE, self.free.clone().acquire_owned()).await;
        Some(Slot { slots: self.clone(), _permit: permit.ok()?.ok()? })
    }
}

impl Slot {
    /// Offers this slot to new connections, and waits until one needs it.
    pub async fn offer(&self) {
        let (offer, taken) = oneshot::channel();
        {
            let mut offers = lock(&self.slots.offers);
            offers.retain(|earlier| !earlier.is_closed());
            offers.push_back(offer);
        }
        let _ = taken.await;
    }
}
