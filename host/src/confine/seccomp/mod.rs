//! The seccomp filter: what it does with each system call, and how it is installed.

pub(super) mod bpf;
pub(super) mod filter;
pub(super) mod listener;
pub(super) mod rules;
