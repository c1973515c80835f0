//! Outgoing TCP for guests and children: names are resolved here, and each connection passes the gate
//! before it is made.

mod dial;
mod egress;
mod private;
mod proxy;
mod proxy_head;
mod reactor;
mod resolve;

pub(crate) use dial::{Dialer, Failure};
pub(crate) use egress::{Egress, TeamNetwork};
