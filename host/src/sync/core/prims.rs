//! What the wait logic is built on. Unit tests swap in Shuttle's versions, to explore its schedules.

#[cfg(test)]
pub(crate) use model::*;
#[cfg(not(test))]
pub(crate) use real::*;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(not(test))]
mod real {
    pub use std::sync::atomic::AtomicBool;
    pub use std::sync::{Mutex, MutexGuard, RwLock};

    pub(crate) use crate::wait::until as expiry;
}

#[cfg(test)]
mod model {
    pub use shuttle::sync::atomic::AtomicBool;
    pub use shuttle::sync::{Mutex, MutexGuard, RwLock};

    /// A timeout that passes whenever the scheduler likes.
    pub async fn expiry(deadline: Option<std::time::Instant>) {
        match deadline {
            Some(_) => shuttle::future::yield_now().await,
            None => std::future::pending().await,
        }
    }
}
