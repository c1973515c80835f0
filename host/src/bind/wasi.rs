//! Defines functions of a WASI interface, whose errors are not Lockgate's `error` resource.

use std::marker::PhantomData;

use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower};
use wasmtime_wasi::runtime::with_ambient_tokio_runtime;

use super::{Has, View, Waiting, cancelled};
use crate::wait;

/// The version under which wasmtime-wasi defines its interfaces. Guests of any 0.2 version find it.
const WASI_VERSION: &str = "0.2.12";

/// An `async fn` that borrows a capability's view.
pub(crate) trait WasiFn<'a, S: 'a, P, O>: Fn(View<'a, S>, P) -> Self::Future {
    type Future: Future<Output = O> + Send + 'a;
}

impl<'a, S: 'a, P, O, F, Fut> WasiFn<'a, S, P, O> for F
where
    F: Fn(View<'a, S>, P) -> Fut,
    Fut: Future<Output = O> + Send + 'a,
{
    type Future = Fut;
}

/// Each function comes with a `deliver`, which turns its output into the WIT result or a trap.
pub(crate) struct WasiBinder<'a, T: 'static, S> {
    pub instance: LinkerInstance<'a, T>,
    waiting: Waiting,
    state: PhantomData<S>,
}

impl<'a, T: Has<S>, S: Send + 'static> WasiBinder<'a, T, S> {
    pub fn new(
        linker: &'a mut Linker<T>,
        interface: &str,
        waiting: Waiting,
    ) -> wasmtime::Result<Self> {
        let instance = linker.instance(&format!("{interface}@{WASI_VERSION}"))?;
        Ok(Self { instance, waiting, state: PhantomData })
    }

    pub fn plain<P, O, R>(
        &mut self,
        name: &str,
        function: impl Fn(View<'_, S>, P) -> O + Send + Sync + 'static,
        deliver: impl Fn(O) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.instance.func_wrap(name, move |mut store, params| {
            Ok((deliver(function(store.data_mut().view(), params))?,))
        })
    }

    /// A function that may wait. Cancellation traps.
    pub fn async_fn<P, O, R>(
        &mut self,
        name: &str,
        function: impl for<'h> WasiFn<'h, S, P, O> + Copy + Send + Sync + 'static,
        deliver: impl Fn(O) -> wasmtime::Result<R> + Copy + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        O: Send,
        R: Lower + 'static,
    {
        match self.waiting {
            Waiting::ParkThread => self.instance.func_wrap(name, move |mut store, params| {
                let host = store.data_mut().view();
                let _tokio = host.tokio.as_ref().map(tokio::runtime::Handle::enter);
                let work = host.cancel.guard(function(host, params));
                // An embedder's own streams may use tokio, as wasmtime-wasi's sync linker lets them.
                let output = with_ambient_tokio_runtime(|| wait::block_on(work));
                Ok((deliver(output.ok_or_else(cancelled)?)?,))
            }),
            Waiting::Yield => self.instance.func_wrap_async(name, move |mut store, params| {
                Box::new(async move {
                    let host = store.data_mut().view();
                    let output = host.cancel.guard(function(host, params)).await;
                    Ok((deliver(output.ok_or_else(cancelled)?)?,))
                })
            }),
        }
    }
}
