//! All that it takes to make one more instance of a plugin.

use std::path::PathBuf;
use std::sync::Arc;

use wasmtime::component::{ComponentExportIndex, Func, Instance, InstancePre};
use wasmtime::{AsContextMut, StoreContextMut};

use super::error::CallError;
use super::timekeeper::{Terms, Timekeeper, Watch};
use crate::base::quota::Quota;
use crate::bind::Waiting;
use crate::embed::{CtxBuilder, GuestOptions};
use crate::memory::Alarm;
use crate::policy::Policy;
use crate::runtime::{Ending, Runtime, Sandbox, SandboxSetup, StoreData};

pub(super) type MakeState<T> = Box<dyn Fn() -> T + Send + Sync>;
pub(super) type MakeBindings<B, T> =
    Box<dyn Fn(StoreContextMut<'_, StoreData<T>>, &Instance) -> wasmtime::Result<B> + Send + Sync>;

pub(super) struct Blueprint<B, T: 'static> {
    pub runtime: Runtime,
    pub name: String,
    pub policy: Policy,
    /// What no approval may make writable.
    pub protected: Arc<[PathBuf]>,
    pub options: GuestOptions,
    pub terms: Terms,
    pub waiting: Waiting,
    /// Sockets need a runtime that another thread drives, and an approval hook may.
    pub needs_tokio: bool,
    pub linked: InstancePre<StoreData<T>>,
    pub make_state: MakeState<T>,
    pub make_bindings: MakeBindings<B, T>,
    pub timekeeper: Timekeeper,
}

/// One instance, from its first call to its first failure. Dropping it kills its children.
pub(super) struct Life<B, T: 'static> {
    pub sandbox: Sandbox<T>,
    /// None until it has been instantiated, which counts as part of its first call.
    exports: Option<Exports<B>>,
    pub watch: Arc<Watch>,
    pub calls: u64,
}

pub(super) struct Exports<B> {
    pub bindings: B,
    instance: Instance,
}

impl<B> Exports<B> {
    pub fn function(
        &self,
        store: impl AsContextMut,
        index: ComponentExportIndex,
    ) -> wasmtime::Result<Func> {
        let function = self.instance.get_func(store, index);
        function
            .ok_or_else(|| wasmtime::format_err!("the instance lacks an export of its own type"))
    }
}

type Callable<'a, B, T> = (&'a Exports<B>, StoreContextMut<'a, StoreData<T>>);

impl<B, T: Send> Blueprint<B, T> {
    #[cold]
    pub fn new_life(&self) -> Result<Box<Life<B, T>>, CallError> {
        let watch = self.timekeeper.watch();
        let builder = CtxBuilder {
            policy: self.policy.clone(),
            place: None,
            child_quota: Quota::new(self.policy.limits().children.into()),
            protected: self.protected.clone(),
            options: GuestOptions { cancel: watch.stop.clone(), ..self.options.clone() },
        };
        let engine = self.runtime.engine().clone();
        let setup = SandboxSetup {
            runtime: &self.runtime,
            args: std::slice::from_ref(&self.name),
            alarm: Alarm::new(move || engine.increment_epoch()),
            team_can_write: self.options.approver.is_some()
                || self.policy.writable().next().is_some(),
            memory_used: Arc::default(),
            waiting: self.waiting,
        };
        let ctx = builder.build().map_err(|error| CallError::NotStarted(error.to_string()))?;
        let sandbox = Sandbox::new(setup, ctx, (self.make_state)());
        Ok(Box::new(Life { sandbox, exports: None, watch, calls: 0 }))
    }
}

impl<B, T: Send> Life<B, T> {
    #[inline]
    pub fn instance(
        &mut self,
        blueprint: &Blueprint<B, T>,
    ) -> wasmtime::Result<Callable<'_, B, T>> {
        let mut store = self.sandbox.0.as_context_mut();
        let exports = match &mut self.exports {
            Some(exports) => exports,
            vacant => {
                let instance = blueprint.linked.instantiate(&mut store)?;
                let bindings = (blueprint.make_bindings)(store.as_context_mut(), &instance)?;
                vacant.insert(Exports { bindings, instance })
            }
        };
        Ok((exports, store))
    }

    pub async fn instance_async(
        &mut self,
        blueprint: &Blueprint<B, T>,
    ) -> wasmtime::Result<Callable<'_, B, T>> {
        if self.exports.is_none() {
            let store = &mut self.sandbox.0;
            let instance = blueprint.linked.instantiate_async(&mut *store).await?;
            let bindings = (blueprint.make_bindings)(store.as_context_mut(), &instance)?;
            self.exports = Some(Exports { bindings, instance });
        }
        self.instance(blueprint)
    }

    /// Ends the running call. After an error, this instance must not be called again.
    #[inline]
    pub fn conclude<R>(&mut self, result: wasmtime::Result<R>) -> Result<R, CallError> {
        self.watch.end()?;
        self.sandbox.0.data().verify_mappings().map_err(CallError::Trapped)?;
        result.map_err(|error| self.explain(&error))
    }

    #[cold]
    fn explain(&self, error: &wasmtime::Error) -> CallError {
        let store = &self.sandbox.0;
        match Ending::of(error, store.engine(), store.data(), self.exports.is_some()) {
            Ending::Exited(code) => CallError::Exited(code),
            Ending::Stopped => CallError::Cancelled,
            Ending::Trapped(cause) => CallError::Trapped(cause),
            Ending::OutOfMemory(cause) => CallError::OutOfMemory(cause),
            Ending::NotStarted(cause) => CallError::NotStarted(cause),
        }
    }
}
