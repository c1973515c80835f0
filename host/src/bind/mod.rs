//! Turns plain Rust functions into component imports.
//!
//! The interfaces are bound by hand rather than with `bindgen!`: one `async fn` then serves both
//! kinds of linker, and a function can write its result straight into guest memory.

mod fill;
mod handles;
mod lent;
mod lower;
mod types;
mod view;
mod wasi;

use std::marker::PhantomData;
use std::time::Duration;

use wasmtime::component::{
    ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource, ResourceTableError,
    ResourceType,
};

pub(crate) use fill::{Fill, FillWithin, Filled};
pub(crate) use handles::Handles;
pub(crate) use lent::Lent;
pub(crate) use lower::{FillList, FilledList};
pub(crate) use types::link as link_types;
pub(crate) use view::{Common, Has, Setup, View};
pub(crate) use wasi::WasiBinder;

use crate::base::error::Error;
use crate::wait;

/// Why a host function did not succeed. `?` on an [`Error`] hands it to the guest.
pub(crate) enum Fault {
    Error(Error),
    Trap(wasmtime::Error),
}

pub(crate) type Reply<T> = Result<T, Fault>;

/// A WIT `result<T, error>`.
pub(crate) type WitResult<T> = Result<T, Resource<Error>>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ResourceTableError> for Fault {
    fn from(error: ResourceTableError) -> Self {
        Self::Trap(error.into())
    }
}

/// A WIT `option<duration>`.
pub(crate) type Timeout = Option<u64>;

pub(crate) fn duration(timeout: Timeout) -> Option<Duration> {
    timeout.map(Duration::from_nanos)
}

/// How a call that has to wait does so.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiting {
    ParkThread,
    Yield,
}

/// An `async fn` that borrows a capability's view.
pub(crate) trait HostFn<'a, S: 'a, P, R>: Fn(View<'a, S>, P) -> Self::Future {
    type Future: Future<Output = Reply<R>> + Send + 'a;
}

impl<'a, S: 'a, P, R, F, Fut> HostFn<'a, S, P, R> for F
where
    F: Fn(View<'a, S>, P) -> Fut,
    Fut: Future<Output = Reply<R>> + Send + 'a,
{
    type Future = Fut;
}

/// One WIT interface that is being defined, on stores of `T`, for a capability whose state is `S`.
pub(crate) struct Binder<'a, T: 'static, S> {
    pub instance: LinkerInstance<'a, T>,
    waiting: Waiting,
    state: PhantomData<S>,
}

impl<'a, T: Has<S>, S: Send + 'static> Binder<'a, T, S> {
    pub fn new(
        linker: &'a mut Linker<T>,
        interface: &str,
        waiting: Waiting,
    ) -> wasmtime::Result<Self> {
        let instance = linker.instance(&format!("lockgate:sys/{interface}@0.1.0"))?;
        Ok(Self { instance, waiting, state: PhantomData })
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
        F: for<'h> HostFn<'h, S, P, R> + Copy + Send + Sync + 'static,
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
        F: for<'h> HostFn<'h, S, P, R> + Copy + Send + Sync + 'static,
    {
        match self.waiting {
            Waiting::ParkThread => self.instance.func_wrap(name, move |mut store, params| {
                let mut host = store.data_mut().view();
                if !host.cancel.is_cancelled()
                    && let Some(value) = shortcut(host.reborrow(), &params)
                {
                    return Ok((Ok(value),));
                }
                let reply = wait::block_on(host.cancel.guard(function(host.reborrow(), params)));
                Ok((host.handles.deliver(reply.ok_or_else(cancelled)?)?,))
            }),
            Waiting::Yield => self.instance.func_wrap_async(name, move |mut store, params| {
                Box::new(async move {
                    let mut host = store.data_mut().view();
                    let reply = host.cancel.guard(function(host.reborrow(), params)).await;
                    Ok((host.handles.deliver(reply.ok_or_else(cancelled)?)?,))
                })
            }),
        }
    }
}

/// The trap that ends a cancelled guest.
#[derive(Debug)]
pub(crate) struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the guest was cancelled")
    }
}

impl std::error::Error for Cancelled {}

pub(crate) fn cancelled() -> wasmtime::Error {
    wasmtime::Error::new(Cancelled)
}
