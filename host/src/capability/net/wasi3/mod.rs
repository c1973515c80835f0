//! `wasi:sockets` 0.3, under the same address check and the same counts as 0.2.

mod endpoints;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use wasmtime::component::{
    Access, FutureConsumer, Linker, Resource, ResourceType, Source, StreamReader,
};
use wasmtime::{AsContextMut, Result, StoreContextMut};
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode as OlderCode;
use wasmtime_wasi::p3::bindings::sockets::ip_name_lookup::ErrorCode as LookupCode;
use wasmtime_wasi::p3::bindings::sockets::types::{
    self, ErrorCode, HostTcpSocket, HostTcpSocketWithStore, IpAddress, IpAddressFamily, TcpSocket,
    UdpSocket,
};
use wasmtime_wasi::p3::sockets::SocketResult;
use wasmtime_wasi::sockets::WasiSockets;

use super::State;
use super::sockets::{SocketsView, own_view, wasi_view};
use crate::base::quota::Charge;
use crate::bind::{Has, Outcome, Reporter, wasi3_interface};

type Socket = Resource<TcpSocket>;
type Received = (StreamReader<u8>, Outcome<ErrorCode>);

/// 0.3 has no code for a limit on sockets, and this is the one that it gives Linux's `ENOBUFS`.
const TOO_MANY_SOCKETS: ErrorCode = ErrorCode::OutOfMemory;

pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> Result<()> {
    types::add_to_linker::<T, WasiSockets>(linker, wasi_view)?;
    let mut api = wasi3_interface(linker, "wasi:sockets/types")?;
    api.func_wrap("[static]tcp-socket.create", create)?;
    api.func_wrap("[method]tcp-socket.send", send)?;
    api.func_wrap("[method]tcp-socket.receive", receive)?;
    api.resource("tcp-socket", ResourceType::host::<TcpSocket>(), |mut store, rep| {
        let mut view = own_view(store.data_mut());
        // An accepted socket may take its place, and must not pass for counted.
        view.sockets.created.remove(&rep);
        HostTcpSocket::drop(&mut view.wasi(), Socket::new_own(rep))
    })?;
    api.func_wrap("[static]udp-socket.create", |_, _: (IpAddressFamily,)| {
        for_guest::<Resource<UdpSocket>>(Err(ErrorCode::AccessDenied.into()))
    })?;
    endpoints::link(&mut api)?;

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

/// Hands a socket's error to the guest, and any other on as a trap.
fn for_guest<R>(result: SocketResult<R>) -> Result<(Result<R, ErrorCode>,)> {
    Ok((result.map(Ok).or_else(|error| error.downcast().map(Err))?,))
}

fn create<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (family,): (IpAddressFamily,),
) -> Result<(Result<Socket, ErrorCode>,)> {
    let mut view = own_view(store.data_mut());
    let Some(charge) = view.reserve() else { return Ok((Err(TOO_MANY_SOCKETS),)) };
    for_guest(view.wasi().create(family).map(|socket| view.sockets.count(socket, charge)))
}

/// Wasmtime accepts sockets without asking, so one of those is counted when it is first used.
fn charge_of(mut view: SocketsView<'_>, socket: &Socket) -> Option<Arc<Charge>> {
    if !view.sockets.created.contains_key(&socket.rep()) {
        let charge = view.reserve()?;
        view.sockets.count(Socket::new_borrow(socket.rep()), charge);
    }
    view.sockets.created.get(&socket.rep()).cloned()
}

fn access<'a, T: Has<State>>(store: &'a mut StoreContextMut<'_, T>) -> Access<'a, T, WasiSockets> {
    Access::<T, WasiSockets>::new(store.as_context_mut(), wasi_view::<T>)
}

fn send<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (socket, mut data): (Socket, StreamReader<u8>),
) -> Result<(Outcome<ErrorCode>,)> {
    let (mut reporter, passed_on) = Reporter::new(&mut store)?;
    if let charge @ Some(_) = charge_of(own_view(store.data_mut()), &socket) {
        let outcome = WasiSockets::send(access(&mut store), socket, data)?;
        outcome.pipe(store, OpenStream { charge, reporter })?;
    } else {
        reporter.end(Some(TOO_MANY_SOCKETS));
        data.close(store)?;
    }
    Ok((passed_on,))
}

fn receive<T: Has<State>>(
    mut store: StoreContextMut<'_, T>,
    (socket,): (Socket,),
) -> Result<(Received,)> {
    let (mut reporter, passed_on) = Reporter::new(&mut store)?;
    let charge @ Some(_) = charge_of(own_view(store.data_mut()), &socket) else {
        reporter.end(Some(TOO_MANY_SOCKETS));
        return Ok(((StreamReader::new(store, std::iter::empty())?, passed_on),));
    };
    let (data, outcome) = WasiSockets::receive(access(&mut store), socket)?;
    outcome.pipe(store, OpenStream { charge, reporter })?;
    Ok(((data, passed_on),))
}

/// A stream keeps its connection open after the socket is dropped. This keeps the socket counted until
/// the stream has ended, and then passes its outcome on to the guest.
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
