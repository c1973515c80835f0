//! Limits what the host holds for all of a guest's headers and unsent messages together.
//!
//! Wasmtime limits each by itself, but a guest can keep thousands. So each function that can make one
//! grow is defined again here, and first checks the total.

use std::any::Any;

use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, ResourceTable};
use wasmtime::ensure;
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
pub(super) const MAX_METHOD_BYTES: usize = 64;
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

pub(super) fn size_of_headers(headers: &FieldMap) -> usize {
    let text = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    text.sum::<usize>() + headers.capacity().max(headers.len()) * HEADER_OVERHEAD
}

fn size_of_entry(entry: &dyn Any) -> usize {
    #[cfg(feature = "wasi3")]
    if let Some(size) = super::wasi3::size_of_message(entry) {
        return size;
    }
    let of_body = |has_body: bool| usize::from(has_body) * 2 * CHUNK_BYTES;
    if let Some(request) = entry.downcast_ref::<HostOutgoingRequest>() {
        let url = request.authority.iter().chain(&request.path_with_query).map(String::len);
        url.sum::<usize>() + size_of_headers(&request.headers) + of_body(request.body.is_some())
    } else if let Some(response) = entry.downcast_ref::<HostOutgoingResponse>() {
        size_of_headers(&response.headers) + of_body(response.body.is_some())
    } else if let Some(response) = entry.downcast_ref::<HostIncomingResponse>() {
        size_of_headers(&response.headers)
    } else {
        entry.downcast_ref().map_or(0, size_of_headers)
    }
}

/// One version of `wasi:http/types`, whose functions are being defined again.
pub(super) struct Metered<'a, T: 'static>(pub LinkerInstance<'a, T>);

impl<T: Has<State>> Metered<'_, T> {
    pub fn define<P: ComponentNamedList + Lift + 'static, R: Lower + 'static>(
        &mut self,
        name: &str,
        call: fn(&mut WasiHttpCtxView<'_>, P) -> wasmtime::Result<R>,
    ) -> wasmtime::Result<()> {
        self.0.func_wrap(name, move |mut store, params| {
            let (http, table) = parts(store.data_mut());
            http.budget.check(table)?;
            Ok((call(&mut wasi_view(store.data_mut()), params)?,))
        })
    }
}

/// Hands a header's error to the guest, and any other on as a trap.
fn for_guest<R>(result: HeaderResult<R>) -> wasmtime::Result<Result<R, types::HeaderError>> {
    result.map(Ok).or_else(|error| error.downcast().map(Err))
}

pub(super) fn fits_in_url(part: &Option<String>) -> bool {
    part.as_ref().is_none_or(|part| part.len() <= MAX_URL_PART_BYTES)
}

pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    use types::{
        HostFields as Fields, HostIncomingResponse as Received, HostOutgoingRequest as Request,
        HostOutgoingResponse as Response,
    };

    let mut api = Metered(linker.instance(INTERFACE)?);
    api.define("[static]fields.from-list", |http, (entries,)| for_guest(http.from_list(entries)))?;
    api.define("[method]fields.set", |http, (this, name, values)| {
        for_guest(Fields::set(http, this, name, values))
    })?;
    api.define("[method]fields.append", |http, (this, name, value)| {
        for_guest(http.append(this, name, value))
    })?;
    api.define("[method]fields.clone", |http, (this,)| Fields::clone(http, this))?;
    api.define("[method]outgoing-request.set-method", |http, (this, method)| match &method {
        Method::Other(name) if name.len() > MAX_METHOD_BYTES => Ok(Err(())),
        _ => http.set_method(this, method),
    })?;
    api.define("[method]outgoing-request.set-path-with-query", |http, (this, path)| {
        if fits_in_url(&path) { http.set_path_with_query(this, path) } else { Ok(Err(())) }
    })?;
    api.define("[method]outgoing-request.set-authority", |http, (this, authority)| {
        if fits_in_url(&authority) { http.set_authority(this, authority) } else { Ok(Err(())) }
    })?;
    api.define("[method]outgoing-request.body", |http, (this,)| Request::body(http, this))?;
    api.define("[method]outgoing-response.body", |http, (this,)| Response::body(http, this))?;
    api.define("[method]incoming-response.consume", |http, (this,)| Received::consume(http, this))
}
