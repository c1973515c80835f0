//! `cpus`: prints the machine as a guest sees it.

use std::fmt::Display;
use std::io::{self, Write};

use lockgate_guest::cpu::{CacheKind, Machine};
use lockgate_guest::{Result, Stdout, team};

fn main() -> Result<()> {
    let machine = Machine::open()?;
    let mut out = Stdout::lock();
    if team::worker().index == 0 {
        describe(&machine, &mut out)?;
    }
    let here = machine.summary();
    let facts = [
        fact("cpu", here.cpu),
        fact("target", Some(here.target)),
        fact("L1d", here.l1d_bytes),
        fact("L2", here.l2_bytes),
    ];
    writeln!(out, "worker {}: {}", team::worker().index, join(facts))?;
    Ok(out.flush()?)
}

fn describe(machine: &Machine, out: &mut Stdout) -> io::Result<()> {
    let cpus = machine.cpus();
    writeln!(out, "architecture: {}", machine.architecture())?;
    writeln!(out, "cpus: {}", cpus.len())?;
    writeln!(out, "parallelism: {}", machine.parallelism())?;
    writeln!(out, "threads-hint: {}", machine.threads_hint())?;
    writeln!(out, "clusters: {:?}", machine.clusters())?;
    for cpu in cpus {
        let facts = [
            cpu.model,
            fact("core", cpu.core),
            fact("package", cpu.package),
            fact("node", cpu.numa_node),
            fact("capacity", cpu.capacity),
            fact("kHz", cpu.max_khz),
            fact("target", machine.target(cpu.id)),
            (!cpu.usable).then(|| "not usable".into()),
        ];
        writeln!(out, "cpu {}: {}", cpu.id, join(facts))?;
    }
    for cache in machine.caches() {
        let letter = match cache.kind {
            CacheKind::Data => "d",
            CacheKind::Instruction => "i",
            CacheKind::Unified => "",
        };
        writeln!(out, "L{}{letter}: {} bytes for cpus {:?}", cache.level, cache.size, cache.cpus)?;
    }
    writeln!(out, "features: {}", machine.features().join(" "))
}

fn fact(name: &str, value: Option<impl Display>) -> Option<String> {
    Some(format!("{name} {}", value?))
}

fn join(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
