//! Where a socket binds, listens and connects: under a `listen` grant, or through the upstream proxy.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use wasmtime::Result;
use wasmtime::component::{Accessor, LinkerInstance};
use wasmtime_wasi::p3::bindings::sockets::types::{
    ErrorCode, HostTcpSocket, HostTcpSocketWithStore, IpSocketAddress,
};
use wasmtime_wasi::p3::sockets::SocketResult;
use wasmtime_wasi::sockets::WasiSockets;

use super::{Socket, access, for_guest};
use crate::bind::{Has, result_now};
use crate::capability::net::State;
use crate::capability::net::sockets::{SocketsView, is_socket, own_view, wasi_view};

pub(super) fn link<T: Has<State>>(api: &mut LinkerInstance<'_, T>) -> Result<()> {
    type Addressed = (Socket, IpSocketAddress);
    api.func_wrap("[method]tcp-socket.bind", |mut store, (socket, asked): Addressed| {
        for_guest(bind(own_view(store.data_mut()), socket, asked.into()))
    })?;
    api.func_wrap("[method]tcp-socket.listen", |mut store, (socket,): (Socket,)| {
        if !own_view(store.data_mut()).sockets.dialer.may_listen() {
            return Ok((Err(ErrorCode::AccessDenied),));
        }
        let listening = at_once(WasiSockets::listen(access(&mut store), socket));
        for_guest(listening)
    })?;
    api.func_wrap_concurrent("[method]tcp-socket.connect", |store, (socket, to): Addressed| {
        Box::pin(async move { for_guest(connect(store, socket, to.into()).await) })
    })?;
    api.func_wrap("[method]tcp-socket.get-remote-address", |mut store, (socket,): (Socket,)| {
        let mut view = own_view(store.data_mut());
        let peer = view.wasi().get_remote_address(socket);
        for_guest(peer.map(|it| IpSocketAddress::from(view.sockets.detours.asked_for(it.into()))))
    })
}

/// Wasmtime binds and listens after the address check, which never waits when it is asked about those.
fn at_once<R>(call: impl Future<Output = SocketResult<R>>) -> SocketResult<R> {
    result_now(call).unwrap_or_else(|| Err(ErrorCode::Other(None).into()))
}

fn bind(mut view: SocketsView<'_>, socket: Socket, asked: SocketAddr) -> SocketResult<()> {
    let granted = view.sockets.dialer.admit_listener(asked).ok_or(ErrorCode::AccessDenied)?;
    if granted.is_ipv4() != asked.is_ipv4() {
        return Err(ErrorCode::AddressNotBindable.into());
    }
    at_once(view.wasi().bind(socket, granted.into()))
}

async fn connect<T: Has<State>>(
    store: &Accessor<T>,
    socket: Socket,
    asked: SocketAddr,
) -> SocketResult<()> {
    let to = store.with(|mut store| route(own_view(store.data_mut()), socket.rep(), asked))?;
    WasiSockets::connect(&store.with_getter::<WasiSockets>(wasi_view::<T>), socket, to.into()).await
}

/// Where `socket` must connect in order to reach `asked`.
fn route(mut view: SocketsView<'_>, socket: u32, asked: SocketAddr) -> SocketResult<SocketAddr> {
    let was_resolved = !view.sockets.answers.names_of(asked.ip()).is_empty();
    if !view.sockets.detours.is_needed(asked, was_resolved) {
        return Ok(asked);
    }
    // The port is how the detour's entrance tells this socket from any other.
    let any: SocketAddr = match asked {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    };
    let this = || Socket::new_borrow(socket);
    at_once(view.wasi().bind(this(), any.into()))?;
    let port = SocketAddr::from(view.wasi().get_local_address(this())?).port();
    view.sockets.detours.retain(|rep| is_socket(view.table, rep));
    Ok(view.sockets.detours.add(socket, port, asked).map_err(ErrorCode::from)?)
}
