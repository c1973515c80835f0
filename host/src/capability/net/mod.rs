//! `wasi:sockets` and `wasi:http`: Wasmtime's implementations, with every lookup and connection sent
//! through the gate and every size limited.

mod detour;
#[cfg(feature = "http")]
mod http;
mod listen;
mod lookup;
mod sockets;
#[cfg(feature = "wasi3")]
mod wasi3;

use wasmtime::component::Linker;

#[cfg(feature = "http")]
pub(crate) use http::wasi_view as http_view;

use crate::bind::{Has, Setup};
use crate::net::Dialer;

/// One guest's network. Each part is made when it is first used, since most guests use neither.
pub(crate) struct State {
    dialer: Dialer,
    sockets: Option<Box<sockets::Sockets>>,
    #[cfg(feature = "http")]
    http: Option<Box<http::Http>>,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self {
            dialer: Dialer::for_guest(&setup.gate),
            sockets: None,
            #[cfg(feature = "http")]
            http: None,
        }
    }
}

/// Defines both, in place of any earlier definitions. Shadowing must be allowed.
pub(crate) fn link<T: Has<State>>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    #[cfg(feature = "http")]
    http::link(linker)?;
    #[cfg(feature = "wasi3")]
    if linker.engine().get_concurrency_support() {
        wasi3::link(linker)?;
    }
    sockets::link(linker)
}
