//! `lockgate:sys/data-loader`

use std::sync::Arc;

use wasmtime::component::{Linker, Resource};

use crate::base::error::Result;
use crate::base::fd;
use crate::bind::{Binder, Fill, Filled, Has, Reply, Setup, View, Waiting};
use crate::gate::open;
use crate::memory::OpenFile;
use crate::policy::{Access, GrantedFile};

pub(crate) struct State;

impl State {
    pub fn new(_: &Setup) -> Self {
        Self
    }
}

struct Loader {
    source: Arc<OpenFile>,
    /// Whether a map grant covers the file. It is decided at the first call of `map`.
    may_map: Option<bool>,
}

struct Transfer {
    source: Arc<OpenFile>,
    offset: u64,
    size: u32,
    may_map: bool,
}

impl Fill for Transfer {
    fn size(&self) -> u32 {
        self.size
    }

    fn fill(&self, host: View<'_, ()>, buffer: &mut [u8]) -> Result<()> {
        match host.mappings {
            Some(mappings) if self.may_map => {
                mappings.fill(&self.source, self.offset, buffer, host.cancel)
            }
            _ => self.source.read(self.offset, buffer, host.cancel),
        }
    }
}

type Range = (Resource<Loader>, u64, u32);

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "data-loader", waiting)?;
    api.resource::<Loader>("loader")?;
    api.async_fn("[static]loader.open", open_loader)?;
    api.getter("[method]loader.size", |loader: &Loader| loader.source.size)?;
    api.getter("[method]loader.bytes-mapped", |loader: &Loader| loader.source.bytes_mapped())?;
    for (name, plan) in [
        ("[method]loader.load", load as fn(View<'_, State>, Range) -> _),
        ("[method]loader.map", map),
    ] {
        api.plain(name, move |mut host, range| {
            let transfer = plan(host.reborrow(), range);
            Ok((Filled::whole::<T, State>(host.handles.deliver(transfer)?),))
        })?;
    }
    Ok(())
}

async fn open_loader(host: View<'_, State>, (uri,): (String,)) -> Reply<Resource<Loader>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Read, &uri).await?;
    let file = open::for_reading(&target, &uri)?;
    let source = OpenFile::new(file.into(), uri, host.usage.clone())?.into();
    Ok(host.handles.insert(Loader { source, may_map: None })?)
}

fn load(host: View<'_, State>, (this, offset, size): Range) -> Reply<Transfer> {
    let source = &host.handles.get(&this)?.source;
    source.check_range(offset, size)?;
    Ok(Transfer { source: source.clone(), offset, size, may_map: false })
}

fn map(host: View<'_, State>, (this, offset, size): Range) -> Reply<Transfer> {
    let Loader { source, may_map } = host.handles.get_mut(&this)?;
    // Mapping past the end would succeed, and fault later.
    source.measure()?;
    source.check_range(offset, size)?;
    if may_map.is_none() && host.mappings.is_some() {
        *may_map = Some(match host.gate.mappable(&source.uri)? {
            Some(GrantedFile::Path(place)) => {
                place.pin().is_ok_and(|(granted, _)| fd::same_file(granted, &source.file))
            }
            Some(GrantedFile::Descriptor(_)) => true,
            _ => false,
        });
    }
    Ok(Transfer { source: source.clone(), offset, size, may_map: *may_map == Some(true) })
}
