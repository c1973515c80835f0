//! The functions of `wasi:sockets/tcp` with which a guest accepts connections under a `listen` grant.

use std::net::SocketAddr;

use wasmtime::StoreContextMut;
use wasmtime::component::{LinkerInstance, Resource};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpSocketAddress};
use wasmtime_wasi::p2::bindings::sockets::tcp::HostTcpSocket;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, Network, SocketResult, TcpSocket};

use super::State;
use super::detour::for_guest;
use super::sockets::{SocketsView, own_view};
use crate::bind::{Has, result_now};

type Socket = Resource<TcpSocket>;
type Accepted = (Socket, Resource<DynInputStream>, Resource<DynOutputStream>);

pub(super) fn link<T: Has<State>>(tcp: &mut LinkerInstance<'_, T>) -> wasmtime::Result<()> {
    type Binding = (Socket, Resource<Network>, IpSocketAddress);
    tcp.func_wrap(
        "[method]tcp-socket.start-bind",
        |mut store: StoreContextMut<'_, T>, (socket, network, asked): Binding| {
            for_guest(own_view(store.data_mut()).start_bind(socket, network, asked.into()))
        },
    )?;
    tcp.func_wrap(
        "[method]tcp-socket.start-listen",
        |mut store: StoreContextMut<'_, T>, (socket,): (Socket,)| {
            for_guest(own_view(store.data_mut()).start_listen(socket))
        },
    )?;
    tcp.func_wrap(
        "[method]tcp-socket.accept",
        |mut store: StoreContextMut<'_, T>, (socket,): (Socket,)| {
            for_guest(own_view(store.data_mut()).accept(socket))
        },
    )
}

/// Finishes a call of Wasmtime's that waits only for the address check, which does not wait when it
/// is asked about binding or listening.
pub(super) fn at_once(call: impl Future<Output = SocketResult<()>>) -> SocketResult<()> {
    result_now(call).unwrap_or_else(|| Err(ErrorCode::Unknown.into()))
}

impl SocketsView<'_> {
    fn start_bind(
        &mut self,
        socket: Socket,
        network: Resource<Network>,
        asked: SocketAddr,
    ) -> SocketResult<()> {
        let granted = self.sockets.dialer.admit_listener(asked).ok_or(ErrorCode::AccessDenied)?;
        if granted.is_ipv4() != asked.is_ipv4() {
            return Err(ErrorCode::AddressNotBindable.into());
        }
        at_once(self.wasi().start_bind(socket, network, granted.into()))
    }

    fn start_listen(&mut self, socket: Socket) -> SocketResult<()> {
        if !self.sockets.dialer.may_listen() {
            return Err(ErrorCode::AccessDenied.into());
        }
        at_once(self.wasi().start_listen(socket))
    }

    /// An accepted socket counts like one that the guest made.
    fn accept(&mut self, listener: Socket) -> SocketResult<Accepted> {
        let charge = self.reserve().ok_or(ErrorCode::NewSocketLimit)?;
        let (socket, input, output) = self.wasi().accept(listener)?;
        Ok((self.sockets.count(socket, charge), input, output))
    }
}
