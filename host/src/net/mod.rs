//! Outgoing TCP for guests and children: names are resolved here, and each connection passes the gate
//! before it is made.

#[cfg(feature = "http")]
mod authority;
mod detour;
mod dial;
mod egress;
pub(crate) mod http;
#[cfg(not(feature = "http"))]
mod no_tls;
mod private;
mod proxy;
mod race;
mod relay;
mod resolve;
mod slots;
mod socket;
mod stand_ins;
mod tasks;
#[cfg(feature = "http")]
mod tls;
mod trust;
mod upstream;

#[cfg(not(feature = "http"))]
use no_tls::{Authority, secure};
#[cfg(feature = "http")]
use {authority::Authority, tls::secure};

pub(crate) use detour::Detours;
pub(crate) use dial::{DialError, Dialer};
pub(crate) use resolve::LookupError;
pub(crate) use tasks::TeamNetwork;
