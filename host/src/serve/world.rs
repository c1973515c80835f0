//! Calls the handler of either version of WASI.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hyper::http::uri;
use hyper::{Request, Response};
use tokio::sync::oneshot;
use wasmtime::component::{Instance, InstancePre};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi_http::WasiBody;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::p2::bindings::{Proxy, ProxyIndices};
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, StreamContext};
#[cfg(feature = "wasi3")]
use wasmtime_wasi_http::p3::{self, bindings::Service, bindings::ServiceIndices};

use crate::base::text;
use crate::capability::net::http_view;
use crate::runtime::{LoadError, StoreData};
use crate::wait::CancelToken;

/// Takes the head of the guest's response, or the printable text of its error code.
pub(super) type Reply = oneshot::Sender<Result<Response<WasiBody>, String>>;

type Store<'a> = StoreContextMut<'a, StoreData>;

/// Where a component's handler is among its exports.
pub(super) enum World {
    Wasi02(ProxyIndices),
    #[cfg(feature = "wasi3")]
    Wasi03(ServiceIndices),
}

impl World {
    pub fn of(linked: &InstancePre<StoreData>) -> Result<Self, LoadError> {
        #[cfg(feature = "wasi3")]
        if linked.engine().get_concurrency_support()
            && let Ok(indices) = ServiceIndices::new(linked)
        {
            return Ok(Self::Wasi03(indices));
        }
        ProxyIndices::new(linked).map(Self::Wasi02).or(Err(LoadError::NotAHandler))
    }

    /// Returns whether the guest replied. `delivered` is cancelled once the client has the response.
    #[cfg_attr(not(feature = "wasi3"), expect(unused_variables))]
    pub async fn call(
        &self,
        mut store: Store<'_>,
        instance: &Instance,
        request: Request<WasiBody>,
        reply: Reply,
        delivered: &CancelToken,
    ) -> Result<bool> {
        match self {
            Self::Wasi02(indices) => {
                let proxy = indices.load(&mut store, instance)?;
                call_wasi_02(store, &proxy, request, reply).await
            }
            #[cfg(feature = "wasi3")]
            Self::Wasi03(indices) => {
                let service = indices.load(&mut store, instance)?;
                call_wasi_03(store, &service, request, reply, delivered).await.map(|()| true)
            }
        }
    }
}

async fn call_wasi_02(
    mut store: Store<'_>,
    proxy: &Proxy,
    request: Request<WasiBody>,
    reply: Reply,
) -> Result<bool> {
    let is_secure = request.uri().scheme() == Some(&uri::Scheme::HTTPS);
    let scheme = if is_secure { Scheme::Https } else { Scheme::Http };
    let has_replied = Arc::new(AtomicBool::new(false));
    let on_reply = has_replied.clone();

    let mut http = http_view(store.data_mut());
    let request = http.new_incoming_request(scheme, request)?;
    let outparam = http.new_response_outparam_from_callback(move |response| {
        on_reply.store(true, Relaxed);
        send(reply, response);
    })?;
    proxy.wasi_http_incoming_handler().call_handle(store, request, outparam).await?;
    Ok(has_replied.load(Relaxed))
}

#[cfg(feature = "wasi3")]
async fn call_wasi_03(
    mut store: Store<'_>,
    service: &Service,
    request: Request<WasiBody>,
    reply: Reply,
    delivered: &CancelToken,
) -> Result<()> {
    let http = http_view(store.data_mut());
    // The second result is the guest's opinion of the upload, for which HTTP has no place.
    let (request, _) = p3::Request::from_http(http.hooks, request);
    let request = http.table.push(request)?;
    let delivery = delivered.clone();
    let delivery = async move {
        delivery.cancelled().await;
        Ok(())
    };
    let exchange = store.run_concurrent(async move |accessor| {
        let response = match service.wasi_http_handler().call_handle(accessor, request).await? {
            Ok(response) => accessor.with(|mut store| {
                let response = http_view(store.get()).table.delete(response)?;
                response.into_http_with_getter(&mut store, delivery, http_view)
            })?,
            Err(code) => {
                send(reply, Err(code));
                // The exchange ends here, so the guest's other tasks are not waited for.
                return std::future::pending().await;
            }
        };
        send(reply, Ok::<_, ()>(response));
        // The body moves only while the store runs, and the guest's tasks can outlast the body.
        delivered.cancelled().await;
        std::future::poll_fn(|cx| accessor.poll_no_interesting_tasks(cx)).await;
        Ok(())
    });
    exchange.await?
}

fn send(reply: Reply, response: Result<Response<WasiBody>, impl std::fmt::Debug>) {
    // It fails only if the client has left, which the exchange learns in another way.
    let _ = reply.send(response.map_err(|code| text::word(&format!("{code:?}"))));
}

/// Fails each body of WASI 0.2 that the guest still holds, and says whether there was one. Wasmtime would
/// end such a body as if it were whole.
pub(super) fn abort_unfinished_bodies(data: &mut StoreData) -> bool {
    let entries = wasmtime_wasi::WasiView::ctx(data).table.iter_mut();
    let mut has_found_any = false;
    for body in entries.filter_map(|entry| entry.downcast_mut::<HostOutgoingBody>()) {
        let (stand_in, _) = HostOutgoingBody::new(StreamContext::Response, None, 1, 1);
        std::mem::replace(body, stand_in).abort();
        has_found_any = true;
    }
    has_found_any
}
