//! The CPU's shape, from `/proc` and sysfs.

mod arm;
mod cgroup;
mod clusters;
mod cpuinfo;
mod list;
mod root;
mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

pub use arm::ArmId;

use cpuinfo::CpuInfo;
use root::Root;

/// A machine's CPUs. What it does not state is absent, and a bad file costs only its own fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// Such as `x86_64` or `aarch64`.
    pub architecture: Option<String>,
    /// The online CPUs, by ascending id.
    pub cpus: Vec<Cpu>,
    /// Every cache whose size is stated.
    pub caches: Vec<Cache>,
    /// The ids of the NUMA nodes, those without CPUs included.
    pub numa_nodes: Vec<u32>,
    /// The kernel's names for the features that all CPUs have, sorted.
    pub features: Vec<String>,
    /// The CPU ids in groups of like cores, fastest first.
    pub clusters: Vec<Vec<u32>>,
    /// The tightest cgroup CPU quota, in CPUs, rounded up.
    pub quota: Option<u32>,
}

/// One online hardware thread.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: u32,
    /// Whether this process's affinity and cpuset include it.
    pub usable: bool,
    /// Its physical core, numbered from 0 across the whole machine.
    pub core: Option<u32>,
    /// The kernel's number for its package.
    pub package: Option<u32>,
    /// Its NUMA node.
    pub numa_node: Option<u32>,
    /// Its model's name.
    pub model: Option<String>,
    /// Its identity, on Arm.
    pub arm_id: Option<ArmId>,
    /// The kernel's rating of its speed, with 1024 for the fastest.
    pub capacity: Option<u32>,
    /// Its highest clock rate.
    pub max_khz: Option<u32>,
    /// The family of compute kernels that suits it: `a53`, `a55-dot`, `armv7`, `armv8` or `generic`.
    pub target: &'static str,
}

/// One instance of a cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cache {
    /// 1 is nearest the core.
    pub level: u8,
    /// What it holds.
    pub kind: CacheKind,
    /// In bytes.
    pub size: u64,
    /// In bytes.
    pub line_size: Option<u32>,
    /// The online CPUs that share it, ascending.
    pub cpus: Vec<u32>,
}

/// What a cache holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CacheKind {
    /// Data only.
    Data,
    /// Instructions only.
    Instruction,
    /// Both.
    Unified,
}

impl Machine {
    /// This machine, as this process may use it.
    pub fn detect() -> Self {
        // The process's mask, not the thread's: a pinned worker should still see its teammates' CPUs.
        let machine = Self::read(&Root::new(Path::new("/")), sched_getaffinity(Pid::this()).ok());
        let architecture = machine.architecture.or_else(|| Some(std::env::consts::ARCH.into()));
        Self { architecture, ..machine }
    }

    /// The machine whose `proc` and `sys` were copied under `root`.
    pub fn from_sysroot(root: impl AsRef<Path>) -> Self {
        Self::read(&Root::new(root.as_ref()), None)
    }

    fn read(root: &Root<'_>, affinity: Option<CpuSet>) -> Self {
        let text = root.text("proc/cpuinfo").unwrap_or_default();
        let info = CpuInfo::parse(&text);
        let online = topology::online(root, &info);
        let mut cpus = topology::cpus(root, &info, &online);
        let (numa_nodes, node_of) = topology::numa(root);
        let limits = cgroup::Limits::read(root);
        for cpu in &mut cpus {
            cpu.numa_node = node_of.get(&cpu.id).copied();
            cpu.usable = affinity.is_none_or(|mask| mask.is_set(cpu.id as usize).unwrap_or(false))
                && limits.cpuset.as_ref().is_none_or(|set| set.binary_search(&cpu.id).is_ok());
        }
        let caches = topology::caches(root, &online);
        Self {
            architecture: root
                .line("proc/sys/kernel/arch")
                .or_else(|| info.architecture().map(Into::into)),
            clusters: clusters::group(root, &cpus, &caches),
            features: info.common_features(&online),
            quota: limits.quota,
            cpus,
            caches,
            numa_nodes,
        }
    }

    /// Online CPUs, narrowed by affinity, cpuset and quota. Never 0.
    pub fn parallelism(&self) -> u32 {
        let usable = self.cpus.iter().filter(|cpu| cpu.usable).count() as u32;
        usable.min(self.quota.unwrap_or(u32::MAX)).max(1)
    }

    /// How many threads run at one speed: on Arm the count of the least common part, otherwise the
    /// number of CPUs. It is not narrowed by [`parallelism`](Self::parallelism).
    pub fn threads_hint(&self) -> u32 {
        self.arm_parts().into_values().min().unwrap_or(self.cpus.len() as u32).max(1)
    }

    /// How many CPUs there are of each Arm implementer and part.
    #[doc(hidden)]
    pub fn arm_parts(&self) -> BTreeMap<(u8, u16), u32> {
        let mut parts = BTreeMap::new();
        for id in self.cpus.iter().filter_map(|cpu| cpu.arm_id) {
            *parts.entry((id.implementer, id.part)).or_default() += 1;
        }
        parts
    }

    /// How many cores have an online CPU, if that is known for all.
    pub fn physical_cores(&self) -> Option<u32> {
        self.count_distinct(|cpu| cpu.core)
    }

    /// How many packages have an online CPU, if that is known for all.
    pub fn packages(&self) -> Option<u32> {
        self.count_distinct(|cpu| cpu.package)
    }

    fn count_distinct(&self, property: fn(&Cpu) -> Option<u32>) -> Option<u32> {
        let values: BTreeSet<u32> = self.cpus.iter().map(property).collect::<Option<_>>()?;
        (!values.is_empty()).then_some(values.len() as u32)
    }

    /// The online CPU with this id.
    pub fn cpu(&self, id: u32) -> Option<&Cpu> {
        self.cpus.binary_search_by_key(&id, |cpu| cpu.id).ok().map(|at| &self.cpus[at])
    }

    /// The usable CPUs: one on each core, fastest first, and then their siblings.
    pub(crate) fn pinning_order(&self) -> Vec<u32> {
        let mut threads_taken: BTreeMap<Result<u32, u32>, u32> = BTreeMap::new();
        let usable =
            self.clusters.iter().flatten().filter_map(|&id| self.cpu(id)).filter(|cpu| cpu.usable);
        let mut ranked: Vec<_> = usable
            .map(|cpu| {
                let taken = threads_taken.entry(cpu.core.ok_or(cpu.id)).or_default();
                *taken += 1;
                (*taken, cpu.id)
            })
            .collect();
        ranked.sort_by_key(|&(nth_on_core, _)| nth_on_core);
        ranked.into_iter().map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinning_fills_fast_cores_then_slow_ones_then_siblings() {
        let cpu = |id, core, usable| Cpu { id, core: Some(core), usable, ..Cpu::default() };
        let cpus = vec![
            cpu(0, 0, true),
            cpu(1, 1, false),
            cpu(2, 2, true),
            cpu(3, 2, true),
            cpu(4, 3, true),
            cpu(5, 3, true),
        ];
        let clusters = vec![vec![2, 3, 4, 5], vec![0, 1]];
        let machine = Machine { cpus, clusters, ..Machine::from_sysroot("/nonexistent") };
        assert_eq!(machine.pinning_order(), [2, 4, 0, 3, 5]);
    }
}
