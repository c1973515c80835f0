//! `lockgate:sys/cpu-info`

use std::sync::Arc;

use wasmtime::component::{ComponentType, Linker, Lower, Resource};

use crate::bind::{Binder, Has, Reply, Setup, View, Waiting};
use crate::machine::{Cache, CacheKind, Cpu, Machine};
use crate::policy::Request;
use crate::team::Resources;

pub(crate) struct State {
    team: Arc<Resources>,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self { team: setup.team.resources.clone() }
    }
}

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
enum WitCacheKind {
    #[component(name = "data")]
    Data,
    #[component(name = "instruction")]
    Instruction,
    #[component(name = "unified")]
    Unified,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct WitCache {
    level: u8,
    kind: WitCacheKind,
    size: u64,
    #[component(name = "line-size")]
    line_size: Option<u32>,
    cpus: Vec<u32>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct WitArmId {
    implementer: u8,
    part: u16,
    variant: u8,
    revision: u8,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct WitCpu {
    id: u32,
    usable: bool,
    core: Option<u32>,
    package: Option<u32>,
    #[component(name = "numa-node")]
    numa_node: Option<u32>,
    model: Option<String>,
    #[component(name = "arm-id")]
    arm_id: Option<WitArmId>,
    capacity: Option<u32>,
    #[component(name = "max-khz")]
    max_khz: Option<u32>,
}

impl From<&Cache> for WitCache {
    fn from(cache: &Cache) -> Self {
        let kind = match cache.kind {
            CacheKind::Data => WitCacheKind::Data,
            CacheKind::Instruction => WitCacheKind::Instruction,
            CacheKind::Unified => WitCacheKind::Unified,
        };
        Self {
            level: cache.level,
            kind,
            size: cache.size,
            line_size: cache.line_size,
            cpus: cache.cpus.clone(),
        }
    }
}

impl From<&Cpu> for WitCpu {
    fn from(cpu: &Cpu) -> Self {
        let &Cpu { id, usable, core, package, numa_node, capacity, max_khz, .. } = cpu;
        let arm_id = cpu.arm_id.and_then(|id| {
            Some(WitArmId {
                implementer: id.implementer,
                part: id.part,
                variant: id.variant?,
                revision: id.revision?,
            })
        });
        Self {
            id,
            usable,
            core,
            package,
            numa_node,
            model: cpu.model.clone(),
            arm_id,
            capacity,
            max_khz,
        }
    }
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "cpu-info", waiting)?;
    api.resource::<Arc<Machine>>("machine")?;
    api.async_fn("[static]machine.open", open)?;
    api.getter("[method]machine.architecture", |machine: &Arc<Machine>| {
        machine.architecture.clone().unwrap_or_default()
    })?;
    api.getter("[method]machine.cpus", |machine: &Arc<Machine>| {
        Vec::from_iter(machine.cpus.iter().map(WitCpu::from))
    })?;
    api.getter("[method]machine.caches", |machine: &Arc<Machine>| {
        Vec::from_iter(machine.caches.iter().map(WitCache::from))
    })?;
    api.getter("[method]machine.features", |machine: &Arc<Machine>| machine.features.clone())?;
    api.getter("[method]machine.clusters", |machine: &Arc<Machine>| machine.clusters.clone())?;
    api.getter("[method]machine.parallelism", |machine: &Arc<Machine>| machine.parallelism())?;
    api.getter("[method]machine.threads-hint", |machine: &Arc<Machine>| {
        machine.threads_hint().min(machine.parallelism())
    })?;
    api.getter("[method]machine.current-cpu", |_: &Arc<Machine>| {
        nix::sched::sched_getcpu().ok().map(|cpu| cpu as u32)
    })?;
    api.plain("[method]machine.target", |host, (this, cpu): (Resource<Arc<Machine>>, u32)| {
        Ok((host.handles.get(&this)?.cpu(cpu).map(|cpu| cpu.target),))
    })
}

async fn open(host: View<'_, State>, (): ()) -> Reply<Resource<Arc<Machine>>> {
    host.gate.permit(&Request::CpuInfo).await?;
    let machine = host.state.team.machine.get_or_init(|| Arc::new(Machine::detect())).clone();
    Ok(host.handles.insert(machine)?)
}
