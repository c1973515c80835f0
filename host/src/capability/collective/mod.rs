//! `lockgate:sys/collective`

mod task;

use std::sync::Arc;

use smallvec::smallvec;
use wasmtime::component::{ComponentNamedList, ComponentType, Lift, Linker, Resource};

use crate::base::error::{Result, fail};
use crate::bind::{Binder, Filled, Has, Lent, Reply, Setup, Timeout, View, Waiting, duration};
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
    define_collective::<T, Broadcast>(&mut api, "[method]group.broadcast")?;
    define_collective::<T, AllReduce>(&mut api, "[method]group.all-reduce")?;
    define_collective::<T, Gather>(&mut api, "[method]group.gather")?;
    define_collective::<T, AllGather>(&mut api, "[method]group.all-gather")?;
    define_collective::<T, AllToAll>(&mut api, "[method]group.all-to-all")?;

    api.resource::<JobCounter>("job-counter")?;
    api.async_fn("[static]job-counter.open", counter_open)?;
    api.async_fn("[method]job-counter.add", counter_add)
}

/// Defines a collective that returns bytes.
///
/// A guest with a thread of its own waits while its result is being lowered, so that teammates write
/// straight into its memory. Lowering cannot yield, so any other guest's result goes through the host's.
fn define_collective<T: Has<State>, P: ComponentNamedList + Lift + Into<Arguments> + 'static>(
    api: &mut Binder<'_, T, State>,
    name: &str,
) -> wasmtime::Result<()> {
    match api.waiting {
        Waiting::ParkThread => api.plain(name, |host, params: P| {
            Ok((Filled::whole::<T, State>(Ok(Task::new(host.handles, params.into())?)),))
        }),
        Waiting::Yield => api.async_fn(name, buffered::<P>),
    }
}

async fn buffered<P: Into<Arguments>>(host: View<'_, State>, params: P) -> Reply<Vec<u8>> {
    Ok(Task::new(host.handles, params.into())?.run_buffered().await?)
}

type Broadcast = (GroupHandle, u32, Lent, Timeout);
type AllReduce = (GroupHandle, WitOperation, WitElement, Lent, Timeout);
type Gather = (GroupHandle, u32, Lent, Vec<u32>, Timeout);
type AllGather = (GroupHandle, Lent, Vec<u32>, Timeout);
type AllToAll = (GroupHandle, Vec<Lent>, Vec<u32>, Timeout);

impl From<Broadcast> for Arguments {
    fn from((this, root, bytes, timeout): Broadcast) -> Self {
        Self::new(
            this,
            Collective::Broadcast { root, size: bytes.size() },
            smallvec![bytes],
            timeout,
        )
    }
}

impl From<Gather> for Arguments {
    fn from((this, root, bytes, lengths, timeout): Gather) -> Self {
        Self::new(this, Collective::Gather { root: Some(root), lengths }, smallvec![bytes], timeout)
    }
}

impl From<AllGather> for Arguments {
    fn from((this, bytes, lengths, timeout): AllGather) -> Self {
        Self::new(this, Collective::Gather { root: None, lengths }, smallvec![bytes], timeout)
    }
}

impl From<AllToAll> for Arguments {
    fn from((this, pieces, expected, timeout): AllToAll) -> Self {
        Self { expected, ..Self::new(this, Collective::AllToAll, pieces.into(), timeout) }
    }
}

impl From<AllReduce> for Arguments {
    fn from((this, operation, element, bytes, timeout): AllReduce) -> Self {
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
        Self::new(this, call, smallvec![bytes], timeout)
    }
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
