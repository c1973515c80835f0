//! CPUs, cores, caches and NUMA nodes from sysfs, with `cpuinfo` filling its gaps.
//!
//! A set of CPUs is read once, from its first member, which keeps the work linear in their number.

use std::collections::{HashMap, HashSet};

use super::arm::{self, ArmId};
use super::cpuinfo::CpuInfo;
use super::root::Root;
use super::{Cache, CacheKind, Cpu};

const CPUS: &str = "sys/devices/system/cpu";
const NODES: &str = "sys/devices/system/node";

pub(super) fn online(root: &Root<'_>, info: &CpuInfo<'_>) -> Vec<u32> {
    if let Some(online) = root.list(format!("{CPUS}/online")) {
        return online;
    }
    let listed = info.ids();
    let mut present = root.numbered(CPUS, "cpu");
    present.extend(&listed);
    present.sort_unstable();
    present.dedup();
    present.retain(|id| match root.number::<u8>(format!("{CPUS}/cpu{id}/online")) {
        Some(state) => state != 0,
        None => listed.is_empty() || listed.binary_search(id).is_ok(),
    });
    present
}

/// What tells one core from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CoreKey {
    FirstThread(u32),
    /// Core ids repeat from package to package.
    Ids {
        package: u32,
        core: u32,
    },
}

pub(super) fn cpus(root: &Root<'_>, info: &CpuInfo<'_>, online: &[u32]) -> Vec<Cpu> {
    let mut first_thread: HashMap<u32, u32> = HashMap::new();
    for &id in online {
        if first_thread.contains_key(&id) {
            continue;
        }
        let folder = format!("{CPUS}/cpu{id}/topology");
        let siblings = root
            .set(&folder, "thread_siblings_list", "thread_siblings")
            .or_else(|| root.set(&folder, "core_cpus_list", "core_cpus"));
        for sibling in siblings.into_iter().flat_map(|siblings| siblings.into_iter().chain([id])) {
            first_thread.entry(sibling).or_insert(id);
        }
    }

    let mut core_numbers: HashMap<CoreKey, u32> = HashMap::new();
    let describe = |&id: &u32| {
        let folder = format!("{CPUS}/cpu{id}");
        // A stated -1 means unknown, and is no reason to look further.
        let stated = |file: &str, keys: [&str; 2]| {
            let from_info = || keys.iter().find_map(|key| info.get(id, key)?.parse().ok());
            u32::try_from(
                root.number::<i64>(format!("{folder}/topology/{file}")).or_else(from_info)?,
            )
            .ok()
        };
        let package = stated("physical_package_id", ["physical id", "package"]);
        let by_ids = || {
            Some(CoreKey::Ids { package: package?, core: stated("core_id", ["core id", "core"])? })
        };
        let core =
            first_thread.get(&id).copied().map(CoreKey::FirstThread).or_else(by_ids).map(|key| {
                let next = core_numbers.len() as u32;
                *core_numbers.entry(key).or_insert(next)
            });
        let (arm_id, arm_version) = match ArmId::from_cpuinfo(info, id) {
            Some(arm_id) => (Some(arm_id), info.arm_version(id)),
            // Only 64-bit kernels show the register.
            None => match root.line(format!("{folder}/regs/identification/midr_el1")) {
                Some(register) => (ArmId::from_register(&register), Some(8)),
                None => (None, info.arm_version(id)),
            },
        };
        Cpu {
            id,
            core,
            package,
            model: arm_id.and_then(ArmId::model).or_else(|| info.model(id).map(Into::into)),
            arm_id,
            capacity: root
                .number(format!("{folder}/cpu_capacity"))
                .filter(|&capacity| capacity > 0),
            max_khz: root
                .number(format!("{folder}/cpufreq/cpuinfo_max_freq"))
                .filter(|&khz| khz > 0),
            target: arm::target(arm_id, arm_version),
            ..Cpu::default()
        }
    };
    online.iter().map(describe).collect()
}

/// The nodes' ids, and each CPU's node.
pub(super) fn numa(root: &Root<'_>) -> (Vec<u32>, HashMap<u32, u32>) {
    let nodes = root.numbered(NODES, "node");
    let mut node_of = HashMap::new();
    for &node in &nodes {
        for cpu in root.set(&format!("{NODES}/node{node}"), "cpulist", "cpumap").unwrap_or_default()
        {
            node_of.entry(cpu).or_insert(node);
        }
    }
    (nodes, node_of)
}

pub(super) fn caches(root: &Root<'_>, online: &[u32]) -> Vec<Cache> {
    let mut caches = Vec::new();
    let mut covered: HashSet<(u32, u8, CacheKind)> = HashSet::new();
    for &id in online {
        let all = format!("{CPUS}/cpu{id}/cache");
        for index in root.numbered(&all, "index") {
            let folder = format!("{all}/index{index}");
            let kind = match root.line(format!("{folder}/type")).as_deref() {
                Some("Data") => CacheKind::Data,
                Some("Instruction") => CacheKind::Instruction,
                Some("Unified") => CacheKind::Unified,
                _ => continue,
            };
            if let Some(level) = root.number(format!("{folder}/level"))
                && !covered.contains(&(id, level, kind))
                && let Some(size) =
                    root.line(format!("{folder}/size")).and_then(|size| parse_size(&size))
            {
                let mut cpus =
                    root.set(&folder, "shared_cpu_list", "shared_cpu_map").unwrap_or_default();
                cpus.push(id);
                cpus.sort_unstable();
                cpus.retain(|&cpu| {
                    online.binary_search(&cpu).is_ok() && covered.insert((cpu, level, kind))
                });
                let line_size =
                    root.number(format!("{folder}/coherency_line_size")).filter(|&size| size > 0);
                caches.push(Cache { level, kind, size, line_size, cpus });
            }
        }
    }
    caches.sort_by_key(|cache| (cache.level, cache.kind));
    caches
}

/// The kernel writes `32K` for 32 KiB.
fn parse_size(text: &str) -> Option<u64> {
    let binary = if text.ends_with(['K', 'M', 'G']) { format!("{text}iB") } else { text.into() };
    binary.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&size| size > 0)
}
