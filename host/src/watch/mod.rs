//! Observes what children and their descendants open, start and are refused, and tells the auditor.
//!
//! Landlock refuses in silence, so this looks at each call first and works out what the answer will
//! be. The call then goes on as if nobody had looked: a process can fool the watcher by changing a
//! path after it was read, but gains no access by that.
//!
//! A call that cannot be looked at or recorded is refused, and the auditor is told of the gap.

mod intent;
mod reporter;
mod target;
mod watcher;

pub(crate) use watcher::{Watcher, interpreter_of};
