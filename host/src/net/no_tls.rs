//! Stands in for TLS in a build without the `http` feature, which refuses the policies that need it.

use std::io;
use std::sync::Arc;

use super::DialError;
use super::socket::Connection;
use crate::policy::net::Host;

fn lack() -> io::Error {
    io::Error::other("this build of Lockgate lacks the `http` feature")
}

pub(super) async fn secure(_: Connection, _: &Host) -> Result<Connection, DialError> {
    Err(DialError::Tls(lack()))
}

#[derive(Clone)]
pub(super) struct Authority {
    pub certificate: Arc<[u8]>,
}

impl Authority {
    pub fn new(_: &[&Host]) -> io::Result<Self> {
        Err(lack())
    }

    pub async fn accept(&self, _: Connection) -> io::Result<Connection> {
        Err(lack())
    }
}
