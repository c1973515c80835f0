//! Defines the functions and resources of one WIT interface.

use std::marker::PhantomData;

use tokio::runtime::Handle;
use wasmtime::component::{
    ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource, ResourceType,
};
use wasmtime_wasi::runtime::with_ambient_tokio_runtime;

use super::{Has, Reply, View, Waiting, cancelled};
use crate::wait;

/// The version under which wasmtime-wasi defines its interfaces. Guests of any 0.2 version find it.
pub(crate) const WASI_VERSION: &str = "0.2.12";

/// An `async fn` that borrows a capability's view.
pub(crate) trait HostFn<'a, S: 'a, P, O>: Fn(View<'a, S>, P) -> Self::Future {
    type Future: Future<Output = O> + Send + 'a;
}

impl<'a, S: 'a, P, O, F, Fut> HostFn<'a, S, P, O> for F
where
    F: Fn(View<'a, S>, P) -> Fut,
    Fut: Future<Output = O> + Send + 'a,
{
    type Future = Fut;
}

/// One WIT interface that is being defined, on stores of `T`, for a capability whose state is `S`.
pub(crate) struct Binder<'a, T: 'static, S> {
    pub instance: LinkerInstance<'a, T>,
    pub waiting: Waiting,
    is_wasi: bool,
    state: PhantomData<S>,
}

impl<'a, T: Has<S>, S: Send + 'static> Binder<'a, T, S> {
    /// For an interface of `lockgate:sys`, such as `team`.
    pub fn new(
        linker: &'a mut Linker<T>,
        interface: &str,
        waiting: Waiting,
    ) -> wasmtime::Result<Self> {
        let instance = linker.instance(&format!("lockgate:sys/{interface}@0.1.0"))?;
        Ok(Self { instance, waiting, is_wasi: false, state: PhantomData })
    }

    /// For an interface of WASI 0.2, such as `wasi:io/poll`.
    pub fn wasi(
        linker: &'a mut Linker<T>,
        interface: &str,
        waiting: Waiting,
    ) -> wasmtime::Result<Self> {
        let instance = linker.instance(&format!("{interface}@{WASI_VERSION}"))?;
        Ok(Self { instance, waiting, is_wasi: true, state: PhantomData })
    }

    pub fn resource<R: 'static>(&mut self, name: &str) -> wasmtime::Result<()> {
        self.resource_with::<R>(name, drop)
    }

    /// `dropped` runs when the guest drops a handle, but not when its store goes.
    pub fn resource_with<R: 'static>(
        &mut self,
        name: &str,
        dropped: fn(R),
    ) -> wasmtime::Result<()> {
        self.instance.resource(name, ResourceType::host::<R>(), move |mut store, rep| {
            dropped(store.data_mut().view().handles.remove(Resource::new_own(rep))?);
            Ok(())
        })
    }

    /// A function with no `error` in its signature.
    pub fn plain<P, R>(
        &mut self,
        name: &str,
        function: impl Fn(View<'_, S>, P) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.instance
            .func_wrap(name, move |mut store, params| function(store.data_mut().view(), params))
    }

    /// A method that only reads its resource.
    pub fn getter<O: 'static, R: Lower + 'static>(
        &mut self,
        name: &str,
        get: impl Fn(&O) -> R + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        self.plain(name, move |host, (this,): (Resource<O>,)| Ok((get(host.handles.get(&this)?),)))
    }

    /// A function that returns a `result` and never waits.
    pub fn fallible<P, R>(
        &mut self,
        name: &str,
        function: impl Fn(View<'_, S>, P) -> Reply<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.plain(name, move |mut host, params| {
            let reply = function(host.reborrow(), params);
            Ok((host.handles.deliver(reply)?,))
        })
    }

    /// A function that returns a `result` and may wait. Cancellation traps.
    pub fn async_fn<P, R, F>(&mut self, name: &str, function: F) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        F: for<'h> HostFn<'h, S, P, Reply<R>> + Copy + Send + Sync + 'static,
    {
        self.async_fn_unless(name, |_, _| None, function)
    }

    /// Likewise, but a parked thread first tries `shortcut`, which spares it making a future.
    pub fn async_fn_unless<P, R, F>(
        &mut self,
        name: &str,
        shortcut: impl Fn(View<'_, S>, &P) -> Option<R> + Send + Sync + 'static,
        function: F,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        F: for<'h> HostFn<'h, S, P, Reply<R>> + Copy + Send + Sync + 'static,
    {
        self.define_async(
            name,
            move |host, params| shortcut(host, params).map(|value| (Ok(value),)),
            function,
            |host, reply| Ok((host.handles.deliver(reply)?,)),
        )
    }

    /// A function that never waits, and whose output `deliver` turns into the WIT result or a trap.
    pub fn plain_with<P, O, R>(
        &mut self,
        name: &str,
        function: impl Fn(View<'_, S>, P) -> O + Send + Sync + 'static,
        deliver: impl Fn(O) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.plain(name, move |host, params| Ok((deliver(function(host, params))?,)))
    }

    /// [`plain_with`](Self::plain_with), for a function that may wait. Cancellation traps.
    pub fn async_with<P, O: Send, R>(
        &mut self,
        name: &str,
        function: impl for<'h> HostFn<'h, S, P, O> + Copy + Send + Sync + 'static,
        deliver: impl Fn(O) -> wasmtime::Result<R> + Copy + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.define_async(name, |_, _| None, function, move |_, output| Ok((deliver(output)?,)))
    }

    /// The general form of every function that may wait. `shortcut` and `deliver` give its results.
    pub fn define_async<P, O: Send, R>(
        &mut self,
        name: &str,
        shortcut: impl Fn(View<'_, S>, &P) -> Option<R> + Send + Sync + 'static,
        function: impl for<'h> HostFn<'h, S, P, O> + Copy + Send + Sync + 'static,
        deliver: impl Fn(View<'_, S>, O) -> wasmtime::Result<R> + Copy + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        let is_wasi = self.is_wasi;
        match self.waiting {
            Waiting::ParkThread => self.plain(name, move |mut host, params| {
                if !host.cancel.is_cancelled()
                    && let Some(results) = shortcut(host.reborrow(), &params)
                {
                    return Ok(results);
                }
                let tokio = host.tokio;
                let work = || wait::block_on(host.cancel.guard(function(host.reborrow(), params)));
                let output = if is_wasi { within_tokio(tokio, work) } else { work() };
                deliver(host, output.ok_or_else(cancelled)?)
            }),
            Waiting::Yield => self.instance.func_wrap_async(name, move |mut store, params| {
                Box::new(async move {
                    let mut host = store.data_mut().view();
                    let output = host.cancel.guard(function(host.reborrow(), params)).await;
                    deliver(host, output.ok_or_else(cancelled)?)
                })
            }),
        }
    }
}

/// An embedder's own WASI streams may use tokio, as wasmtime-wasi's sync linker lets them.
fn within_tokio<R>(runtime: &Option<Handle>, work: impl FnOnce() -> R) -> R {
    let _entered = runtime.as_ref().map(Handle::enter);
    with_ambient_tokio_runtime(work)
}
