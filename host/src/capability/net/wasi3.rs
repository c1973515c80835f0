//! `wasi:sockets` 0.3, under the same address check and the same counts as 0.2.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use wasmtime::component::{Access, FutureConsumer, Linker, Resource, Source, StreamReader};
use wasmtime::{AsContextMut, Result, StoreContextMut};
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode as OlderCode;
use wasmtime_wasi::p3::bindings::sockets::ip_name_lookup::ErrorCode as LookupCode;
use wasmtime_wasi::p3::bindings::sockets::types::{
    self, ErrorCode, HostTcpSocket, HostTcpSocketWithStore, IpAddress, IpAddressFamily,
    IpSocketAddress, TcpSocket, UdpSocket,
};
use wasmtime_wasi::sockets::WasiSockets;

use super::State;
use super::sockets::{own_view, wasi_view};
use crate::base::quota::Charge;
use crate::bind::{Has, Outcome, Reporter, wasi3_interface};

type Socket = Resource<TcpSocket>;

pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> Result<()> {
    fn denied<R>() -> Result<(Result<R, ErrorCode>,)> {
        Ok((Err(ErrorCode::AccessDenied),))
    }
    types::add_to_linker::<T, WasiSockets>(linker, wasi_view)?;
    let mut api = wasi3_interface(linker, "wasi:sockets/types")?;
    api.func_wrap("[static]tcp-socket.create", create)?;
    api.func_wrap("[method]tcp-socket.send", send)?;
    api.func_wrap("[method]tcp-socket.receive", receive)?;
    api.func_wrap("[method]tcp-socket.bind", |_, _: (Socket, IpSocketAddress)| denied::<()>())?;
    api.func_wrap("[method]tcp-socket.listen", |_, _: (Socket,)| denied::<StreamReader<Socket>>())?;
    api.func_wrap("[static]udp-socket.create", |_, _: (IpAddressFamily,)| {
        denied::<Resource<UdpSocket>>()
    })?;

    let mut api = wasi3_interface(linker, "wasi:sockets/ip-name-lookup")?;
    api.func_wrap_concurrent("resolve-addresses", |store, (name,): (String,)| {
        Box::pin(async move {
            let lookup = store.with(move |mut it| own_view(it.data_mut()).sockets.look_up(&name));
            let found = async { lookup?.result().await }.await;
            Ok((found.map(|all| Vec::from_iter(all.map(IpAddress::from))).map_err(lookup_code),))
        })
    })
}

fn lookup_code(older: OlderCode) -> LookupCode {
    match older {
        OlderCode::AccessDenied => LookupCode::AccessDenied,
        OlderCode::InvalidArgument => LookupCode::InvalidArgument,
        OlderCode::TemporaryResolverFailure => LookupCode::TemporaryResolverFailure,
        OlderCode::PermanentResolverFailure => LookupCode::PermanentResolverFailure,
        _ => LookupCode::NameUnresolvable,
    }
}

fn create<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (family,): (IpAddressFamily,),
) -> Result<(Result<Socket, ErrorCode>,)> {
    let mut view = own_view(store.data_mut());
    // 0.3 has no code for a limit on sockets, and this is the one that it gives Linux's `ENOBUFS`.
    let Some(charge) = view.reserve() else { return Ok((Err(ErrorCode::OutOfMemory),)) };
    Ok((match view.wasi().create(family) {
        Ok(socket) => Ok(view.sockets.count(socket, charge)),
        Err(error) => Err(error.downcast()?),
    },))
}

fn access<'a, T: Has<State>>(store: &'a mut StoreContextMut<'_, T>) -> Access<'a, T, WasiSockets> {
    Access::<T, WasiSockets>::new(store.as_context_mut(), wasi_view::<T>)
}

fn send<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (socket, data): (Socket, StreamReader<u8>),
) -> Result<(Outcome<ErrorCode>,)> {
    let rep = socket.rep();
    let outcome = WasiSockets::send(access(&mut store), socket, data)?;
    Ok((count_until(store, rep, outcome)?,))
}

fn receive<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (socket,): (Socket,),
) -> Result<((StreamReader<u8>, Outcome<ErrorCode>),)> {
    let rep = socket.rep();
    let (data, outcome) = WasiSockets::receive(access(&mut store), socket)?;
    Ok(((data, count_until(store, rep, outcome)?),))
}

/// A stream keeps its connection open after the socket is dropped, so the socket counts until the
/// stream has ended. Returns the same outcome, for the guest.
fn count_until<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    socket: u32,
    outcome: Outcome<ErrorCode>,
) -> Result<Outcome<ErrorCode>> {
    let charge = own_view(store.data_mut()).sockets.charge_of(socket);
    let (reporter, passed_on) = Reporter::new(&mut store)?;
    outcome.pipe(store, OpenStream { charge, reporter })?;
    Ok(passed_on)
}

struct OpenStream {
    charge: Option<Arc<Charge>>,
    reporter: Reporter<ErrorCode>,
}

impl<T> FutureConsumer<T> for OpenStream {
    type Item = Result<(), ErrorCode>;

    fn poll_consume(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        store: StoreContextMut<'_, T>,
        mut source: Source<'_, Self::Item>,
        _: bool,
    ) -> Poll<Result<()>> {
        let mut outcome = None;
        source.read(store, &mut outcome)?;
        self.charge = None;
        self.reporter.end(outcome.and_then(Result::err));
        Poll::Ready(Ok(()))
    }
}
