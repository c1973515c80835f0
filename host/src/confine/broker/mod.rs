//! Answers the system calls that a seccomp filter cannot judge.

mod brokered;
mod dispatch;
mod handler;
mod handlers;
mod intake;
mod lookup;
mod path_call;
mod syscall;

pub(crate) use brokered::BrokeredJail;
pub(crate) use dispatch::Broker;
pub(crate) use handler::{Answer, Connector, Extras, Handler};
pub(crate) use lookup::Found;
pub(crate) use path_call::{PathArgument, PathCall};
pub(crate) use syscall::Syscall;
