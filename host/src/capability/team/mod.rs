//! `lockgate:sys/team`

use wasmtime::component::{ComponentType, Linker, Lower};

use crate::bind::{Binder, Has, Setup, Waiting};
use crate::collective::Node;
use crate::team::Team;

pub(crate) struct State {
    team: Team,
    worker: u32,
    node: Node,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self { team: setup.team.clone(), worker: setup.worker, node: setup.node }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Place {
    index: u32,
    count: u32,
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "team", waiting)?;
    api.plain("worker", |host, ()| {
        Ok((Place { index: host.state.worker, count: host.state.team.objects.workers() },))
    })?;
    api.plain("node", |host, ()| {
        Ok((Place { index: host.state.node.index(), count: host.state.node.count() },))
    })
}
