//! What only a child or its descendants ask for.

use super::{Decision, Resolved};

impl Resolved {
    pub(super) fn exec(&self, _program: &str) -> Decision {
        Decision::deny("what descendants start is not watched")
    }

    pub(super) fn call(&self, _name: &str) -> Decision {
        Decision::deny("no grant allows that system call")
    }
}
