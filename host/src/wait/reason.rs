//! Remembers what a thread was waiting for when it was stopped.

use std::cell::Cell;

thread_local! {
    static ABANDONED: Cell<Option<String>> = const { Cell::new(None) };
    static IS_CANCELLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`. If that is dropped unfinished, `describe` says what it waited for, as in
/// "barrier start". A wait that finishes never calls it.
pub(crate) async fn on<T>(describe: impl FnOnce() -> String, work: impl Future<Output = T>) -> T {
    let mut unfinished = Unfinished(Some(describe));
    let value = work.await;
    unfinished.0 = None;
    value
}

/// What the last wait that this thread abandoned was for.
pub(crate) fn take_abandoned() -> Option<String> {
    ABANDONED.take()
}

/// Whether a cancellation has ended one of this thread's waits. It is async-signal-safe.
pub(crate) fn was_cancelled() -> bool {
    IS_CANCELLED.get()
}

/// A cancellation replaces what an earlier, unrelated wait left behind.
pub(super) fn note_cancelled(was_waiting: bool) {
    IS_CANCELLED.set(true);
    ABANDONED.set(was_waiting.then(|| "a call to the host".into()));
}

struct Unfinished<F: FnOnce() -> String>(Option<F>);

impl<F: FnOnce() -> String> Drop for Unfinished<F> {
    fn drop(&mut self) {
        if let Some(describe) = self.0.take() {
            ABANDONED.set(Some(describe()));
        }
    }
}
