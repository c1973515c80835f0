//! `lockgate:sys/data-loader`

use std::sync::Arc;

use wasmtime::component::{Linker, Resource};

use super::lower::{Fill, Filled};
use super::source::Source;
use crate::bind::{Binder, Reply, Waiting};
use crate::context::Host;
use crate::error::Result;
use crate::policy::{Access, Located, Target};
use crate::{LockgateView, fd};

struct Loader {
    source: Arc<Source>,
    /// Decided at the first `map`.
    may_map: Option<bool>,
}

struct Transfer {
    source: Arc<Source>,
    offset: u64,
    size: u32,
    may_map: bool,
}

impl Fill for Transfer {
    fn size(&self) -> u32 {
        self.size
    }

    fn fill(&self, host: &mut Host, buffer: &mut [u8]) -> Result<()> {
        match &mut host.mappings {
            Some(mappings) if self.may_map => {
                mappings.fill(&self.source, self.offset, buffer, &host.cancel)
            }
            _ => self.source.read(self.offset, buffer, &host.cancel),
        }
    }
}

type Range = (Resource<Loader>, u64, u32);

pub(crate) fn link<T: LockgateView>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "data-loader", waiting)?;
    api.resource::<Loader>("loader")?;
    api.blocking("[static]loader.open", open)?;
    api.getter("[method]loader.size", |loader: &Loader| loader.source.size)?;
    for (name, plan) in
        [("[method]loader.load", load as fn(&mut Host, Range) -> _), ("[method]loader.map", map)]
    {
        api.plain(name, move |host, range| {
            let transfer = plan(host, range);
            Ok((Filled {
                plan: host.handles.deliver(transfer)?,
                host_of: |data| Some(&mut data.downcast_mut::<T>()?.lockgate().ctx.host),
            },))
        })?;
    }
    Ok(())
}

async fn open(host: &mut Host, (uri,): (String,)) -> Reply<Resource<Loader>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Read, &uri).await?;
    Ok(host.handles.insert(Loader { source: Source::open(&target, uri)?.into(), may_map: None })?)
}

fn load(host: &mut Host, (this, offset, size): Range) -> Reply<Transfer> {
    let source = &host.handles.get(&this)?.source;
    source.check_range(offset, size)?;
    Ok(Transfer { source: source.clone(), offset, size, may_map: false })
}

fn map(host: &mut Host, (this, offset, size): Range) -> Reply<Transfer> {
    let Loader { source, may_map } = host.handles.get_mut(&this)?;
    // Mapping past the end would succeed, and fault later.
    source.measure()?;
    source.check_range(offset, size)?;
    if may_map.is_none() && host.mappings.is_some() {
        *may_map = Some(match host.gate.mappable(&source.uri)? {
            Some(Target::Path(Located::Existing(granted))) => fd::same_file(granted, &source.file),
            Some(Target::Descriptor(_)) => true,
            _ => false,
        });
    }
    Ok(Transfer { source: source.clone(), offset, size, may_map: *may_map == Some(true) })
}
