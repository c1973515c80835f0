//! `lockgate:sys/collective`

mod task;

use std::sync::Arc;

use smallvec::smallvec;
use wasmtime::component::{ComponentNamedList, ComponentType, Lift, Linker, Resource};

use crate::base::error::{Result, fail};
use crate::bind::{
    Binder, Filled, Has, Lent, Reply, Setup, Timeout, View, Waiting, cancelled, duration,
};
use crate::collective::{Collective, Element, Group, JobCounter, Node, Operation, Remote};
use crate::policy::Request;
use crate::sync::Member;
use task::{Arguments, Task};

/// A task outlives the borrow of its handle.
type GroupHandle = Resource<Arc<Group>>;

pub(crate) struct State {
    member: Member,
    worker: u32,
    node: Node,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self { member: setup.member.clone(), worker: setup.worker, node: setup.node }
    }
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "Wasmtime makes these from their numbers")]
enum WitOperation {
    #[component(name = "sum")]
    Sum,
    #[component(name = "min")]
    Min,
    #[component(name = "max")]
    Max,
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "Wasmtime makes these from their numbers")]
enum WitElement {
    #[component(name = "float32")]
    F32,
    #[component(name = "float64")]
    F64,
    #[component(name = "int64")]
    I64,
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "collective", waiting)?;

    api.resource::<Arc<Group>>("group")?;
    api.async_fn("[static]group.open", group_open)?;
    api.getter("[method]group.rank", |group: &Arc<Group>| group.rank)?;
    api.getter("[method]group.size", |group: &Arc<Group>| group.size)?;
    api.async_fn("[method]group.barrier", barrier)?;
    define_collective(
        &mut api,
        waiting,
        "[method]group.broadcast",
        |(this, root, bytes, timeout)| {
            let size = Lent::size(&bytes);
            Arguments::new(this, Collective::Broadcast { root, size }, smallvec![bytes], timeout)
        },
    )?;
    define_collective(&mut api, waiting, "[method]group.all-reduce", all_reduce)?;
    define_collective(
        &mut api,
        waiting,
        "[method]group.gather",
        |(this, root, bytes, lengths, timeout)| {
            Arguments::new(
                this,
                Collective::Gather { root: Some(root), lengths },
                smallvec![bytes],
                timeout,
            )
        },
    )?;
    define_collective(
        &mut api,
        waiting,
        "[method]group.all-gather",
        |(this, bytes, lengths, timeout)| {
            Arguments::new(
                this,
                Collective::Gather { root: None, lengths },
                smallvec![bytes],
                timeout,
            )
        },
    )?;
    define_collective(
        &mut api,
        waiting,
        "[method]group.all-to-all",
        |(this, pieces, expected, timeout)| Arguments {
            expected,
            ..Arguments::new(this, Collective::AllToAll, Vec::into(pieces), timeout)
        },
    )?;

    api.resource::<JobCounter>("job-counter")?;
    api.async_fn("[static]job-counter.open", counter_open)?;
    api.async_fn("[method]job-counter.add", counter_add)
}

/// Defines a collective that returns bytes.
///
/// A guest with a thread of its own waits while its result is being lowered, so that teammates write
/// straight into its memory. Lowering cannot yield, so any other guest's result goes through the host's.
fn define_collective<T: Has<State>, P: ComponentNamedList + Lift + 'static>(
    api: &mut Binder<'_, T, State>,
    waiting: Waiting,
    name: &str,
    read: fn(P) -> Arguments,
) -> wasmtime::Result<()> {
    match waiting {
        Waiting::ParkThread => api.plain(name, move |host, params| {
            Ok((Filled::whole::<T, State>(Ok(Task::new(host.handles, read(params))?)),))
        }),
        Waiting::Yield => api.instance.func_wrap_async(name, move |mut store, params| {
            Box::new(async move {
                let host: View<'_, State> = store.data_mut().view();
                let task = Task::new(host.handles, read(params))?;
                let result = host.cancel.guard(task.run_buffered()).await.ok_or_else(cancelled)?;
                Ok((host.handles.deliver(result.map_err(Into::into))?,))
            })
        }),
    }
}

fn all_reduce(
    (this, operation, element, bytes, timeout): (
        GroupHandle,
        WitOperation,
        WitElement,
        Lent,
        Timeout,
    ),
) -> Arguments {
    let operation = match operation {
        WitOperation::Sum => Operation::Sum,
        WitOperation::Min => Operation::Min,
        WitOperation::Max => Operation::Max,
    };
    let element = match element {
        WitElement::F32 => Element::F32,
        WitElement::F64 => Element::F64,
        WitElement::I64 => Element::I64,
    };
    let call = Collective::Reduce { operation, element, size: bytes.size() };
    Arguments::new(this, call, smallvec![bytes], timeout)
}

async fn barrier(host: View<'_, State>, (this, timeout): (GroupHandle, Timeout)) -> Reply<()> {
    let group = host.handles.get(&this)?;
    Ok(group
        .perform(group.plan(Collective::Barrier, &[], &[]), &[], &mut [], duration(timeout))
        .await?)
}

async fn open<O: Send + 'static>(
    host: View<'_, State>,
    name: &str,
    open: impl FnOnce(&State, Option<&'static dyn Remote>) -> Result<O>,
) -> Reply<Resource<O>> {
    Member::check_name(name)?;
    host.handles.require_room(1)?;
    let (remote, nodes) = (host.state.node.remote(), host.state.node.count());
    if remote.is_none() && nodes > 1 {
        fail!(
            Unsupported,
            "the job's {nodes} nodes are not joined by MPI, so nothing can span them"
        );
    }
    host.gate.permit(&Request::Team(name.into())).await?;
    Ok(host.handles.insert(open(host.state, remote)?)?)
}

async fn group_open(host: View<'_, State>, (name,): (String,)) -> Reply<GroupHandle> {
    let group =
        |it: &State, remote| Group::open(&it.member, it.worker, &name, remote).map(Arc::new);
    open(host, &name, group).await
}

async fn counter_open(host: View<'_, State>, (name,): (String,)) -> Reply<Resource<JobCounter>> {
    open(host, &name, |state, remote| JobCounter::open(&state.member, &name, remote)).await
}

async fn counter_add(
    host: View<'_, State>,
    (this, delta): (Resource<JobCounter>, i64),
) -> Reply<i64> {
    Ok(host.handles.get(&this)?.add(delta).await?)
}
