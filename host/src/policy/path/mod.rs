//! Path grants and exclusions, and the resolver that finds a guest's path beneath them.
//!
//! `decide` gives the verdict on a `request`. It has `readings` choose which file the path means, and
//! that has `walk` follow each reading through the grants in the `index`, to a `place`.

pub(super) mod decide;
pub(super) mod excluded;
pub(super) mod exclusion;
pub(super) mod grant;
pub(super) mod hide;
pub(super) mod index;
pub(super) mod place;
mod readings;
pub(super) mod real;
pub(super) mod request;
pub(super) mod tree;
mod walk;
