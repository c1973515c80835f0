//! Keeps what a run used and was denied, and writes the narrowest policy for it.
//!
//! `trace` records, `paths` chooses the path grants, `compose` fills in a spec, and `draft` saves it.

mod compose;
mod draft;
mod header;
mod paths;
mod portable;
mod stamp;
mod trace;

pub use draft::PolicyDraft;
pub use trace::Trace;
