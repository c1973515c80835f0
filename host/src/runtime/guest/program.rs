//! Each kind of thing that a worker can run: how it is linked, and how it is called.

use wasmtime::component::{self, Component};
use wasmtime::{Module, Store};
use wasmtime_wasi::p2::bindings::CommandPre;

use super::invocation::{ComponentCall, ModuleCall, show};
use crate::bind::Waiting;
use crate::embed::{LockgateCtx, link_imports};
use crate::preview1::{self, PathStyle, Preview1};
use crate::runtime::engine::code::Code;
use crate::runtime::engine::load_error::LoadError;
use crate::runtime::engine::recognise;
use crate::runtime::store::StoreData;

/// Only a module has the state of preview 1.
pub(crate) type WorkerData = StoreData<Option<Preview1>>;

#[derive(Clone)]
pub(crate) enum Program {
    Command(CommandPre<WorkerData>),
    #[cfg(feature = "wasi3")]
    AsyncCommand(wasmtime_wasi::p3::bindings::CommandPre<WorkerData>),
    Export(component::InstancePre<WorkerData>, ComponentCall),
    Module(wasmtime::InstancePre<WorkerData>, ModuleCall),
}

impl Program {
    /// With no `call`, it is the program's `main` that runs.
    pub fn link(code: &Code, call: Option<&str>) -> Result<Self, LoadError> {
        match code {
            Code::Component(component) => Self::from_component(component, call),
            Code::Module(module) => Self::from_module(module, call),
        }
    }

    /// Fails if a worker could not provide all that `code` imports.
    pub fn check_imports(code: &Code) -> Result<(), LoadError> {
        match code {
            Code::Component(component) => link_for_worker(component).map(drop),
            Code::Module(module) => link_module(module).map(drop),
        }
    }

    fn from_component(component: &Component, call: Option<&str>) -> Result<Self, LoadError> {
        let linked = link_for_worker(component)?;
        if let Some(call) = call {
            return Ok(Self::Export(linked, ComponentCall::parse(component, call)?));
        }
        // A component that has both commands was built for 0.3 by a toolchain that adds the other.
        #[cfg(feature = "wasi3")]
        if component.engine().get_concurrency_support()
            && let Ok(command) = wasmtime_wasi::p3::bindings::CommandPre::new(linked.clone())
        {
            return Ok(Self::AsyncCommand(command));
        }
        CommandPre::new(linked).map(Self::Command).map_err(|_| {
            let ty = component.component_type();
            LoadError::no_program(ty.exports(component.engine()).map(|(name, _)| name))
        })
    }

    fn from_module(module: &Module, call: Option<&str>) -> Result<Self, LoadError> {
        let linked = link_module(module)?;
        let call = match call {
            Some(call) => ModuleCall::parse(module, call)?,
            None => ModuleCall::parse(module, "_start()").or(Err(LoadError::NotACommand))?,
        };
        Ok(Self::Module(linked, call))
    }

    /// The state that an instance needs beside Lockgate's own.
    pub fn state(&self, ctx: &LockgateCtx, args: &[String], style: PathStyle) -> Option<Preview1> {
        matches!(self, Self::Module(..)).then(|| {
            let (files, policy) = (ctx.states.files.files.clone(), ctx.common.gate.policy());
            Preview1::new(files, &policy, &ctx.stdio, ctx.common.cancel.clone(), args, style)
        })
    }

    /// Returns the exit status, and sets `has_started` once there is an instance.
    pub async fn run(
        &self,
        store: &mut Store<WorkerData>,
        has_started: &mut bool,
    ) -> wasmtime::Result<u8> {
        let missing = || wasmtime::format_err!("the instance lacks an export of its own type");
        let printed = match self {
            Self::Command(linked) => {
                let command = linked.instantiate_async(&mut *store).await?;
                *has_started = true;
                return Ok(command.wasi_cli_run().call_run(store).await?.is_err().into());
            }
            #[cfg(feature = "wasi3")]
            Self::AsyncCommand(linked) => {
                let command = linked.instantiate_async(&mut *store).await?;
                *has_started = true;
                // Unlike `run_concurrent`, this traps once no task can ever go on.
                let run = command.wasi_cli_run().func_run();
                let call = crate::wait::on(|| "its async calls".into(), run.call_async(store, ()));
                return Ok(call.await?.0.is_err().into());
            }
            Self::Export(linked, call) => {
                let instance = linked.instantiate_async(&mut *store).await?;
                *has_started = true;
                let function = instance.get_func(&mut *store, call.export).ok_or_else(missing)?;
                let mut results = vec![component::Val::Bool(false); call.result_count];
                function.call_async(&mut *store, &call.args, &mut results).await?;
                show(&results)?
            }
            Self::Module(linked, call) => {
                let instance = linked.instantiate_async(&mut *store).await?;
                *has_started = true;
                // A library built for WASI sets itself up in this function.
                if let Ok(initialize) =
                    instance.get_typed_func::<(), ()>(&mut *store, "_initialize")
                    && !["_initialize", "_start"].contains(&&*call.export)
                {
                    initialize.call_async(&mut *store, ()).await?;
                }
                let function = instance.get_func(&mut *store, &call.export).ok_or_else(missing)?;
                let mut results = vec![wasmtime::Val::I32(0); call.result_count];
                function.call_async(&mut *store, &call.args, &mut results).await?;
                show(&results)?
            }
        };
        // The stream remembers a failure, and the run reports it.
        let _ = store.data().lockgate.stdio.stdout.write(printed.as_bytes());
        Ok(0)
    }
}

fn link_for_worker(component: &Component) -> Result<component::InstancePre<WorkerData>, LoadError> {
    // Each worker has a thread, so a wait may as well park it.
    link_component(&linker_for(component, Waiting::ParkThread)?, component)
}

fn link_module(module: &Module) -> Result<wasmtime::InstancePre<WorkerData>, LoadError> {
    let mut linker = wasmtime::Linker::new(module.engine());
    let linked = preview1::link(&mut linker, |data: &mut WorkerData| {
        data.state_mut().as_mut().expect("a module's worker is given this state")
    });
    let linked = linked.and_then(|()| linker.instantiate_pre(module));
    linked.map_err(|error| {
        recognise::other_host(module).unwrap_or_else(|| LoadError::unlinked(&error))
    })
}

pub(crate) fn linker_for<T: Send + 'static>(
    component: &Component,
    waiting: Waiting,
) -> Result<component::Linker<StoreData<T>>, LoadError> {
    let mut linker = component::Linker::new(component.engine());
    link_imports(&mut linker, component, waiting)
        .map_err(|error| LoadError::Engine(format!("{error:#}")))?;
    Ok(linker)
}

pub(crate) fn link_component<T>(
    linker: &component::Linker<T>,
    component: &Component,
) -> Result<component::InstancePre<T>, LoadError> {
    linker.instantiate_pre(component).map_err(|error| LoadError::unlinked(&error))
}
