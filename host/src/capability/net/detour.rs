//! The two functions of `wasi:sockets/tcp` that differ when a socket goes through the upstream proxy.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use wasmtime::StoreContextMut;
use wasmtime::component::{LinkerInstance, Resource};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpSocketAddress};
use wasmtime_wasi::p2::bindings::sockets::tcp::HostTcpSocket;
use wasmtime_wasi::p2::{Network, SocketResult, TcpSocket};

use super::State;
use super::listen::at_once;
use super::sockets::{SocketsView, is_socket, own_view};
use crate::bind::Has;

type Socket = Resource<TcpSocket>;

pub(super) fn link<T: Has<State>>(tcp: &mut LinkerInstance<'_, T>) -> wasmtime::Result<()> {
    tcp.func_wrap(
        "[method]tcp-socket.start-connect",
        |mut store: StoreContextMut<'_, T>,
         (socket, network, to): (Socket, Resource<Network>, IpSocketAddress)| {
            for_guest(own_view(store.data_mut()).start_connect(socket, network, to.into()))
        },
    )?;
    tcp.func_wrap(
        "[method]tcp-socket.remote-address",
        |mut store: StoreContextMut<'_, T>, (socket,): (Socket,)| {
            let mut view = own_view(store.data_mut());
            let peer = view.wasi().remote_address(socket);
            for_guest(
                peer.map(|it| IpSocketAddress::from(view.sockets.detours.asked_for(it.into()))),
            )
        },
    )
}

/// Hands a socket's error to the guest, and any other on as a trap.
pub(super) fn for_guest<R>(result: SocketResult<R>) -> wasmtime::Result<(Result<R, ErrorCode>,)> {
    Ok((result.map(Ok).or_else(|error| error.downcast().map(Err))?,))
}

impl SocketsView<'_> {
    fn start_connect(
        &mut self,
        socket: Socket,
        network: Resource<Network>,
        mut to: SocketAddr,
    ) -> SocketResult<()> {
        if self.sockets.detours.is_needed(to, !self.sockets.answers.names_of(to.ip()).is_empty()) {
            let port = self.bind_any_port(socket.rep(), network.rep(), to)?;
            let detours = &self.sockets.detours;
            detours.retain(|rep| is_socket(self.table, rep));
            to = detours.add(socket.rep(), port, to)?;
        }
        self.wasi().start_connect(socket, network, to.into())
    }

    /// The port is how the entrance tells this socket from any other.
    fn bind_any_port(&mut self, socket: u32, network: u32, to: SocketAddr) -> SocketResult<u16> {
        let any: SocketAddr = match to {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let (mut wasi, this) = (self.wasi(), || Socket::new_borrow(socket));
        at_once(wasi.start_bind(this(), Resource::new_borrow(network), any.into()))?;
        wasi.finish_bind(this())?;
        Ok(SocketAddr::from(wasi.local_address(this())?).port())
    }
}
