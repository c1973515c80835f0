//! Tells a forked copy of a value from the original, whose threads the copy does not have.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many forks lie between the first process that made a [`ForkMark`] and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// It counts forks, because asking for the process's id would take longer than a plugin's call.
pub(crate) struct ForkMark(u64);

impl ForkMark {
    pub fn of_this_process() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        static REGISTER: Once = Once::new();
        #[expect(unsafe_code)]
        // SAFETY: the handler only adds to an atomic, which a child may do straight after a fork.
        REGISTER.call_once(|| _ = unsafe { nix::libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_in_fork(&self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}
