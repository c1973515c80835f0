//! `lockgate:sys/team`

use wasmtime::component::{ComponentType, Linker, Lower};

use crate::LockgateView;
use crate::bind::{Binder, Waiting};

#[derive(ComponentType, Lower)]
#[component(record)]
struct Place {
    index: u32,
    count: u32,
}

pub(crate) fn link<T: LockgateView>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "team", waiting)?;
    api.plain("worker", |host, ()| {
        Ok((Place { index: host.worker, count: host.team.objects.workers() },))
    })?;
    api.plain("node", |host, ()| {
        Ok((Place { index: host.node.index(), count: host.node.count() },))
    })
}
