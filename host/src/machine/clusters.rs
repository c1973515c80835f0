//! Groups of like cores, fastest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::root::Root;
use super::{Cache, CacheKind, Cpu};

/// Cores of one design are alike down to this share of the fastest one's speed. Favoured x86 cores
/// boost a few percent higher than the rest.
const LIKE_SPEED_PERCENT: u64 = 90;

/// The faster kinds sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Performance,
    Efficiency,
    LowPower,
}

/// What tells one design of core from another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Design {
    class: Class,
    arm_part: Option<(u8, u16)>,
    /// Intel's two designs have one model name, but different first-level caches.
    l1_data_size: Option<u64>,
}

pub(super) fn group(root: &Root<'_>, cpus: &[Cpu], caches: &[Cache]) -> Vec<Vec<u32>> {
    let atoms = root.list("sys/devices/cpu_atom/cpus");
    let big_cores = root.list("sys/devices/cpu_core/cpus");
    let low_power = root.list("sys/devices/cpu_lowpower/cpus");
    let l1_data = caches.iter().filter(|cache| (cache.level, cache.kind) == (1, CacheKind::Data));
    let l1_sizes: HashMap<u32, u64> =
        l1_data.flat_map(|cache| cache.cpus.iter().map(|&cpu| (cpu, cache.size))).collect();

    let mut designs: BTreeMap<Design, Vec<&Cpu>> = BTreeMap::new();
    for cpu in cpus {
        let among = |set: &Vec<u32>| set.binary_search(&cpu.id).is_ok();
        let is_atom =
            atoms.as_ref().map(among).or_else(|| big_cores.as_ref().map(|set| !among(set)));
        let class = match is_atom.or(cpu.arm_id.map(|id| id.is_efficiency_core())) {
            _ if low_power.as_ref().is_some_and(among) => Class::LowPower,
            Some(true) => Class::Efficiency,
            _ => Class::Performance,
        };
        let design = Design {
            class,
            arm_part: cpu.arm_id.map(|id| (id.implementer, id.part)),
            l1_data_size: l1_sizes.get(&cpu.id).copied().filter(|_| l1_sizes.len() == cpus.len()),
        };
        designs.entry(design).or_default().push(cpu);
    }

    let mut clusters: Vec<(Class, Vec<&Cpu>)> = Vec::new();
    for (design, members) in designs {
        let by_capacity = split_by_speed(members, |cpu| cpu.capacity);
        let by_clock =
            by_capacity.into_iter().flat_map(|like| split_by_speed(like, |cpu| cpu.max_khz));
        clusters.extend(by_clock.map(|like| (design.class, like)));
    }
    let all_rated = clusters.iter().all(|(_, like)| like.iter().any(|cpu| cpu.capacity.is_some()));
    clusters.sort_by_cached_key(|(class, like)| {
        let capacity = like.iter().filter_map(|cpu| cpu.capacity).max().filter(|_| all_rated);
        let clock = like.iter().filter_map(|cpu| cpu.max_khz).max();
        (Reverse(capacity), *class, Reverse(clock), like.iter().map(|cpu| cpu.id).min())
    });
    let ids = |like: Vec<&Cpu>| {
        let mut ids: Vec<u32> = like.iter().map(|cpu| cpu.id).collect();
        ids.sort_unstable();
        ids
    };
    clusters.into_iter().map(|(_, like)| ids(like)).collect()
}

/// A CPU that states no speed is not split off: it goes with the slowest.
fn split_by_speed(mut cpus: Vec<&Cpu>, speed: fn(&Cpu) -> Option<u32>) -> Vec<Vec<&Cpu>> {
    cpus.sort_by_key(|cpu| Reverse(speed(cpu)));
    let mut groups: Vec<Vec<&Cpu>> = Vec::new();
    for cpu in cpus {
        let is_like = |fastest: &Cpu| {
            speed(fastest).zip(speed(cpu)).is_none_or(|(top, own)| {
                u64::from(own) * 100 >= u64::from(top) * LIKE_SPEED_PERCENT
            })
        };
        match groups.last_mut() {
            Some(group) if is_like(group[0]) => group.push(cpu),
            _ => groups.push(vec![cpu]),
        }
    }
    groups
}
