//! Keeps what a run used and was denied, and writes the narrowest policy for it.

mod compose;
mod draft;
mod edit;
mod folders;
mod launches;
mod paths;
mod spelling;
mod trace;

pub use draft::PolicyDraft;
pub use trace::Trace;
