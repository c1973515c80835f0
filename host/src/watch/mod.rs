//! Observes what children and their descendants open, start and are refused, and tells the auditor.
//!
//! Landlock refuses in silence, so this looks at each call first and works out what the answer will
//! be. The call then goes on as if nobody had looked: a process can fool the watcher by changing a
//! path after it was read, but gains no access by that.

mod calls;
mod target;
mod watcher;

pub(crate) use watcher::Watcher;
