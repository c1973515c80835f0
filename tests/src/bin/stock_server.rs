//! `stock_server COMPONENT`: the baseline for `lockgate serve`. Like `wasmtime serve` with no flags, it has
//! the pooling allocator, hyper on a thread for each CPU, a fresh instance for each request, and no deadline.

use std::convert::Infallible;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{self, Config, Engine, InstanceAllocationStrategy, Store};
use lockgate::wasmtime_wasi::{self, WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

type Driver = Box<dyn Future<Output = Result<(), Error>> + Send>;

struct State(WasiCtx, WasiHttpCtx, ResourceTable, NoClient);

struct NoClient;

impl WasiHttpHooks for NoClient {
    fn send_request(
        &mut self,
        _: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Driver,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Driver), Error>> + Send> {
        Box::new(async { Err(Error::HttpRequestDenied) })
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.2 }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.1, table: &mut self.2, hooks: &mut self.3 }
    }
}

#[tokio::main]
async fn main() -> wasmtime::Result<()> {
    let mut config = Config::new();
    config.concurrency_support(false).allocation_strategy(InstanceAllocationStrategy::pooling());
    let engine = Engine::new(&config)?;
    let component = Component::from_file(&engine, std::env::args().nth(1).unwrap_or_default())?;
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    let linked = ProxyPre::new(linker.instantiate_pre(&component)?)?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    loop {
        let (client, linked) = (listener.accept().await?.0, linked.clone());
        client.set_nodelay(true)?;
        let service = service_fn(move |request| answer(linked.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(client), service));
    }
}

async fn answer(
    linked: ProxyPre<State>,
    request: Request<Incoming>,
) -> Result<Response<WasiBody>, Infallible> {
    let (reply, response) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let wasi = WasiCtx::builder().build();
        let state = State(wasi, WasiHttpCtx::new(), ResourceTable::new(), NoClient);
        let mut store = Store::new(linked.engine(), state);
        let request = store.data_mut().http().new_incoming_request(Scheme::Http, request)?;
        let outparam = store.data_mut().http().new_response_outparam(reply)?;
        let proxy = linked.instantiate_async(&mut store).await?;
        proxy.wasi_http_incoming_handler().call_handle(store, request, outparam).await
    });
    Ok(response.await.expect("the handler replies").expect("the handler succeeds"))
}
