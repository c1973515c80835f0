//! Turns what a run used into a policy.
