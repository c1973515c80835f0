//! Limits what the host holds for all of a guest's headers and unsent messages together.
//!
//! Wasmtime limits each by itself, but a guest can keep thousands. So each function that can make one
//! grow is defined again here, and first checks the total.

use std::any::Any;

use wasmtime::component::{Linker, Resource, ResourceTable};
use wasmtime::{StoreContextMut, ensure};
use wasmtime_wasi_http::p2::bindings::http::types::{self, Method};
use wasmtime_wasi_http::p2::types::{HostOutgoingRequest, HostOutgoingResponse};
use wasmtime_wasi_http::p2::{HeaderResult, types::HostIncomingResponse};
use wasmtime_wasi_http::{FieldMap, WasiHttpCtxView};

use super::{CHUNK_BYTES, State, parts, wasi_view};
use crate::bind::Has;

/// The name under which wasmtime-wasi-http defines the interface.
const INTERFACE: &str = "wasi:http/types@0.2.12";

const MAX_BYTES: usize = 16 << 20;
/// Adding up takes a pass over WASI's table, so it is done once in this many calls. One call adds at
/// most 128 KiB.
const CALLS_FOR_EACH_SUM: u32 = 16;
const MAX_METHOD_BYTES: usize = 64;
const MAX_URL_PART_BYTES: usize = 32 << 10;
/// What one header takes beside its text.
const HEADER_OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct Budget {
    calls: u32,
}

impl Budget {
    fn check(&mut self, table: &mut ResourceTable) -> wasmtime::Result<()> {
        self.calls = (self.calls + 1) % CALLS_FOR_EACH_SUM;
        ensure!(
            self.calls != 0
                || table.iter_mut().map(|it| size_of_entry(it)).sum::<usize>() <= MAX_BYTES,
            "the guest holds more than 16 MiB of HTTP headers and unsent bodies"
        );
        Ok(())
    }
}

fn size_of_entry(entry: &dyn Any) -> usize {
    let of_headers = |headers: &FieldMap| -> usize {
        let text = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        text.sum::<usize>() + headers.capacity().max(headers.len()) * HEADER_OVERHEAD
    };
    let of_body = |has_body: bool| usize::from(has_body) * 2 * CHUNK_BYTES;
    if let Some(request) = entry.downcast_ref::<HostOutgoingRequest>() {
        let url = request.authority.iter().chain(&request.path_with_query).map(String::len);
        url.sum::<usize>() + of_headers(&request.headers) + of_body(request.body.is_some())
    } else if let Some(response) = entry.downcast_ref::<HostOutgoingResponse>() {
        of_headers(&response.headers) + of_body(response.body.is_some())
    } else if let Some(response) = entry.downcast_ref::<HostIncomingResponse>() {
        of_headers(&response.headers)
    } else {
        entry.downcast_ref().map_or(0, of_headers)
    }
}

fn within_budget<T: Has<State>>(data: &mut T) -> wasmtime::Result<WasiHttpCtxView<'_>> {
    let (http, table) = parts(data);
    http.budget.check(table)?;
    Ok(wasi_view(data))
}

/// Hands a header's error to the guest, and any other on as a trap.
fn for_guest<R>(result: HeaderResult<R>) -> wasmtime::Result<Result<R, types::HeaderError>> {
    result.map(Ok).or_else(|error| error.downcast().map(Err))
}

pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    use types::{
        HostFields as Fields, HostIncomingResponse as Received, HostOutgoingRequest as Request,
        HostOutgoingResponse as Response,
    };
    type RequestHandle = Resource<HostOutgoingRequest>;

    let mut instance = linker.instance(INTERFACE)?;
    macro_rules! metered {
        ($name:literal, |$http:ident $(, $arg:ident: $type:ty)*| $call:expr) => {
            instance.func_wrap($name, |mut store: StoreContextMut<'_, T>, ($($arg,)*): ($($type,)*)| {
                let $http = &mut within_budget(store.data_mut())?;
                Ok(($call?,))
            })?;
        };
    }
    metered!("[static]fields.from-list", |http, entries: Vec<(String, Vec<u8>)>| {
        for_guest(Fields::from_list(http, entries))
    });
    metered!("[method]fields.set", |http,
                                    this: Resource<FieldMap>,
                                    name: String,
                                    values: Vec<Vec<u8>>| {
        for_guest(Fields::set(http, this, name, values))
    });
    metered!("[method]fields.append", |http,
                                       this: Resource<FieldMap>,
                                       name: String,
                                       value: Vec<u8>| {
        for_guest(Fields::append(http, this, name, value))
    });
    metered!("[method]fields.clone", |http, this: Resource<FieldMap>| Fields::clone(http, this));
    metered!("[method]outgoing-request.set-method", |http, this: RequestHandle, method: Method| {
        match &method {
            Method::Other(name) if name.len() > MAX_METHOD_BYTES => Ok(Err(())),
            _ => Request::set_method(http, this, method),
        }
    });
    metered!(
        "[method]outgoing-request.set-path-with-query",
        |http, this: RequestHandle, path: Option<String>| match &path {
            Some(path) if path.len() > MAX_URL_PART_BYTES => Ok(Err(())),
            _ => Request::set_path_with_query(http, this, path),
        }
    );
    metered!(
        "[method]outgoing-request.set-authority",
        |http, this: RequestHandle, authority: Option<String>| match &authority {
            Some(authority) if authority.len() > MAX_URL_PART_BYTES => Ok(Err(())),
            _ => Request::set_authority(http, this, authority),
        }
    );
    metered!("[method]outgoing-request.body", |http, this: RequestHandle| Request::body(
        http, this
    ));
    metered!("[method]outgoing-response.body", |http, this: Resource<HostOutgoingResponse>| {
        Response::body(http, this)
    });
    metered!("[method]incoming-response.consume", |http, this: Resource<HostIncomingResponse>| {
        Received::consume(http, this)
    });
    Ok(())
}
