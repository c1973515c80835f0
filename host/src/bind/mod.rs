//! Turns plain Rust functions into component imports.
//!
//! The interfaces are bound by hand rather than with `bindgen!`: one `async fn` then serves both
//! kinds of linker, and the loader can return a list that fills itself.

mod handles;
mod types;

use std::time::Duration;

use wasmtime::component::{
    ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource, ResourceTableError,
    ResourceType,
};

pub(crate) use handles::Handles;
pub(crate) use types::link as link_types;

use crate::context::Host;
use crate::{Error, LockgateView, wait};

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
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    ParkThread,
    Yield,
}

/// An `async fn` that borrows the host.
pub(crate) trait HostFn<'a, P, R>: Fn(&'a mut Host, P) -> Self::Future {
    type Future: Future<Output = Reply<R>> + Send + 'a;
}

impl<'a, P, R, F, Fut> HostFn<'a, P, R> for F
where
    F: Fn(&'a mut Host, P) -> Fut,
    Fut: Future<Output = Reply<R>> + Send + 'a,
{
    type Future = Fut;
}

/// One WIT interface that is being defined.
pub(crate) struct Binder<'a, T: 'static> {
    pub instance: LinkerInstance<'a, T>,
    waiting: Waiting,
}

impl<'a, T: LockgateView> Binder<'a, T> {
    pub fn new(
        linker: &'a mut Linker<T>,
        interface: &str,
        waiting: Waiting,
    ) -> wasmtime::Result<Self> {
        Ok(Self { instance: linker.instance(&format!("lockgate:sys/{interface}@0.1.0"))?, waiting })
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
            dropped(store.data_mut().lockgate().ctx.host.handles.remove(Resource::new_own(rep))?);
            Ok(())
        })
    }

    /// A function with no `error` in its signature.
    pub fn plain<P, R>(
        &mut self,
        name: &str,
        function: impl Fn(&mut Host, P) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.instance.func_wrap(name, move |mut store, params| {
            function(&mut store.data_mut().lockgate().ctx.host, params)
        })
    }

    /// A method that only reads its resource.
    pub fn getter<S: 'static, R: Lower + 'static>(
        &mut self,
        name: &str,
        get: impl Fn(&S) -> R + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        self.plain(name, move |host, (this,): (Resource<S>,)| Ok((get(host.handles.get(&this)?),)))
    }

    /// A function that returns a `result` and never waits.
    pub fn fallible<P, R>(
        &mut self,
        name: &str,
        function: impl Fn(&mut Host, P) -> Reply<R> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.plain(name, move |host, params| {
            let reply = function(host, params);
            Ok((host.handles.deliver(reply)?,))
        })
    }

    /// A function that returns a `result` and may wait. Cancellation traps.
    pub fn blocking<P, R, F>(&mut self, name: &str, function: F) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        F: for<'h> HostFn<'h, P, R> + Copy + Send + Sync + 'static,
    {
        self.blocking_unless(name, |_, _| None, function)
    }

    /// Likewise, but a parked thread first tries `shortcut`, which spares it making a future.
    pub fn blocking_unless<P, R, F>(
        &mut self,
        name: &str,
        shortcut: impl Fn(&mut Host, &P) -> Option<R> + Send + Sync + 'static,
        function: F,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        F: for<'h> HostFn<'h, P, R> + Copy + Send + Sync + 'static,
    {
        match self.waiting {
            Waiting::ParkThread => self.instance.func_wrap(name, move |mut store, params| {
                let ctx = store.data_mut().lockgate().ctx;
                if !ctx.cancel.is_cancelled()
                    && let Some(value) = shortcut(&mut ctx.host, &params)
                {
                    return Ok((Ok(value),));
                }
                let reply = wait::block_on(ctx.cancel.guard(function(&mut ctx.host, params)));
                Ok((ctx.host.handles.deliver(reply.ok_or_else(cancelled)?)?,))
            }),
            Waiting::Yield => self.instance.func_wrap_async(name, move |mut store, params| {
                Box::new(async move {
                    let ctx = store.data_mut().lockgate().ctx;
                    let reply = ctx.cancel.guard(function(&mut ctx.host, params)).await;
                    Ok((ctx.host.handles.deliver(reply.ok_or_else(cancelled)?)?,))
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
