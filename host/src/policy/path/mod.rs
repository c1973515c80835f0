//! Path grants and exclusions, and the resolver that finds a guest's path beneath them.

pub(super) mod decide;
pub(super) mod exclusion;
pub(super) mod grant;
pub(super) mod place;
pub(super) mod readings;
pub(super) mod real;
mod walk;
