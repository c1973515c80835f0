//! `wasi:sockets`: TCP, and nothing else.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use wasmtime::component::{HasData, Linker, Resource, ResourceTable};
use wasmtime_wasi::WasiCtx;
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddressFamily};
use wasmtime_wasi::p2::bindings::sockets::{instance_network, ip_name_lookup, tcp_create_socket};
use wasmtime_wasi::p2::bindings::sync::sockets::{tcp, udp, udp_create_socket};
use wasmtime_wasi::p2::{Network, SocketError, SocketResult, TcpSocket, UdpSocket};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSockets, WasiSocketsCtx, WasiSocketsCtxView};

use super::State;
use super::lookup::{Answers, MAX_LOOKUPS};
use crate::base::quota::{Charge, Quota};
use crate::bind::{Has, Task};
use crate::net::{Detours, Dialer};

/// The name under which wasmtime-wasi defines the interface.
const TCP_INTERFACE: &str = "wasi:sockets/tcp@0.2.12";

/// Each takes one of the host's descriptors, and kernel buffers that no other limit counts.
const MAX_SOCKETS: u64 = 128;

pub(super) struct Sockets {
    wasi: WasiSocketsCtx,
    open: Arc<Quota>,
    /// The sockets that the guest made, by their places in WASI's table. Some may have been dropped.
    pub created: BTreeMap<u32, Arc<Charge>>,
    pub dialer: Dialer,
    pub answers: Arc<Answers>,
    pub detours: Arc<Detours>,
    pub lookups: Arc<Quota>,
}

impl Sockets {
    fn new(dialer: &Dialer) -> Self {
        let answers = Arc::<Answers>::default();
        let detours = Arc::new(Detours::new(dialer));
        let asker = (dialer.clone(), answers.clone(), detours.clone());
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(true).allow_udp(false).socket_addr_check(move |address, purpose| {
            let (dialer, answers, detours) = asker.clone();
            Box::pin(Task::start(is_allowed(dialer, answers, detours, address, purpose)).result())
        });
        Self {
            wasi: wasi.build().sockets().clone(),
            open: Quota::new(MAX_SOCKETS),
            created: BTreeMap::new(),
            dialer: dialer.clone(),
            answers,
            detours,
            lookups: Quota::new(MAX_LOOKUPS),
        }
    }

    /// Keeps `charge` for as long as `socket` is in the table.
    pub fn count<S: 'static>(&mut self, socket: Resource<S>, charge: Charge) -> Resource<S> {
        self.created.insert(socket.rep(), charge.into());
        socket
    }
}

async fn is_allowed(
    dialer: Dialer,
    answers: Arc<Answers>,
    detours: Arc<Detours>,
    address: SocketAddr,
    purpose: SocketAddrUse,
) -> bool {
    match purpose {
        // Wasmtime asks this before it connects. The guest's own binds have been judged already.
        SocketAddrUse::TcpBind if address.ip().is_unspecified() && address.port() == 0 => true,
        SocketAddrUse::TcpBind | SocketAddrUse::TcpListen => dialer.is_granted_listener(address),
        SocketAddrUse::TcpAccept => true,
        SocketAddrUse::TcpConnect => {
            if let Some(is_allowed) = detours.admit(address).await {
                return is_allowed;
            }
            let names = answers.names_of(address.ip());
            !detours.is_needed(address, !names.is_empty())
                && dialer.admit(address, &names).await.is_ok()
        }
        _ => false,
    }
}

/// What the interfaces that Lockgate implements itself work on.
pub(super) struct SocketsView<'a> {
    pub sockets: &'a mut Sockets,
    pub table: &'a mut ResourceTable,
}

struct OwnSockets;

impl HasData for OwnSockets {
    type Data<'a> = SocketsView<'a>;
}

pub(super) fn own_view<T: Has<State>>(data: &mut T) -> SocketsView<'_> {
    let host = data.view();
    let State { dialer, sockets, .. } = host.state;
    let sockets = sockets.get_or_insert_with(|| Sockets::new(dialer).into());
    SocketsView { sockets, table: host.table }
}

pub(super) fn wasi_view<T: Has<State>>(data: &mut T) -> WasiSocketsCtxView<'_> {
    let SocketsView { sockets, table } = own_view(data);
    WasiSocketsCtxView { ctx: &mut sockets.wasi, table }
}

/// Defines all of `wasi:sockets`. No function waits, so these serve both kinds of linker.
pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    network::add_to_linker::<T, WasiSockets>(linker, &Default::default(), wasi_view)?;
    instance_network::add_to_linker::<T, WasiSockets>(linker, wasi_view)?;
    tcp::add_to_linker::<T, WasiSockets>(linker, wasi_view)?;
    udp::add_to_linker::<T, WasiSockets>(linker, wasi_view)?;
    tcp_create_socket::add_to_linker::<T, OwnSockets>(linker, own_view)?;
    udp_create_socket::add_to_linker::<T, OwnSockets>(linker, own_view)?;
    ip_name_lookup::add_to_linker::<T, OwnSockets>(linker, own_view)?;

    let mut tcp = linker.instance(TCP_INTERFACE)?;
    super::detour::link(&mut tcp)?;
    super::listen::link(&mut tcp)
}

/// Whether that place in WASI's table holds a TCP socket, of either version of WASI.
pub(super) fn is_socket(table: &mut ResourceTable, rep: u32) -> bool {
    let entry = table.get_any_mut(rep);
    entry.is_ok_and(|it| it.is::<TcpSocket>() || it.is::<wasmtime_wasi::sockets::TcpSocket>())
}

impl SocketsView<'_> {
    /// Room for one more socket.
    pub fn reserve(&mut self) -> Option<Charge> {
        self.sockets.created.retain(|&rep, _| is_socket(self.table, rep));
        self.sockets.open.charge(1)
    }

    pub fn wasi(&mut self) -> WasiSocketsCtxView<'_> {
        WasiSocketsCtxView { ctx: &mut self.sockets.wasi, table: self.table }
    }
}

impl tcp_create_socket::Host for SocketsView<'_> {
    fn create_tcp_socket(&mut self, family: IpAddressFamily) -> SocketResult<Resource<TcpSocket>> {
        let charge = self.reserve().ok_or(ErrorCode::NewSocketLimit)?;
        let socket = self.wasi().create_tcp_socket(family)?;
        Ok(self.sockets.count(socket, charge))
    }
}

impl udp_create_socket::Host for SocketsView<'_> {
    fn create_udp_socket(&mut self, _: IpAddressFamily) -> SocketResult<Resource<UdpSocket>> {
        Err(ErrorCode::AccessDenied.into())
    }
}

impl network::Host for SocketsView<'_> {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        self.wasi().convert_error_code(error)
    }

    fn network_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.wasi().network_error_code(error)
    }
}

impl network::HostNetwork for SocketsView<'_> {
    fn drop(&mut self, network: Resource<Network>) -> wasmtime::Result<()> {
        network::HostNetwork::drop(&mut self.wasi(), network)
    }
}
