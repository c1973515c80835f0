//! Outgoing TCP for guests and children: names are resolved here, and each connection passes the gate
//! before it is made.

mod dial;
mod egress;
pub(crate) mod http;
mod private;
mod proxy;
mod race;
mod relay;
mod resolve;
mod slots;
mod socket;
#[cfg(feature = "http")]
mod tls;
#[cfg(feature = "http")]
mod trust;

pub(crate) use dial::{DialError, Dialer};
pub(crate) use egress::{Egress, TeamNetwork};
pub(crate) use resolve::LookupError;
