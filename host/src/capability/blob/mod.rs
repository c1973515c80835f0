//! `lockgate:sys/blob`

use std::sync::Arc;

use wasmtime::component::{Linker, Resource};

use crate::base::error::Result;
use crate::bind::{Binder, Fill, Filled, Has, Reply, Setup, Timeout, View, Waiting, duration};
use crate::policy::Request;
use crate::sync::{Blob, BlobWriter, Member};

/// Each handle has an `Arc` of its own, by which its mappings are known.
type BlobHandle = Resource<Arc<Blob>>;

pub(crate) struct State {
    member: Member,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self { member: setup.member.clone() }
    }
}

struct Transfer {
    blob: Arc<Blob>,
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
                mappings.fill_from_blob(&self.blob, self.offset, buffer)
            }
            _ => self.blob.read(self.offset, buffer),
        }
    }
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "blob", waiting)?;

    api.resource::<BlobWriter>("draft")?;
    api.async_fn("[static]draft.create", create)?;
    api.fallible("[method]draft.write", |host, (this, bytes): (Resource<BlobWriter>, Vec<u8>)| {
        Ok(host.handles.get_mut(&this)?.append(&bytes)?)
    })?;
    api.fallible("[static]draft.seal", |host, (this,): (Resource<BlobWriter>,)| {
        let blob = host.handles.remove(this)?.seal()?;
        Ok(host.handles.insert(Arc::new(blob))?)
    })?;

    api.resource::<Arc<Blob>>("sealed")?;
    api.async_fn("[static]sealed.open", open)?;
    api.getter("[method]sealed.size", |blob: &Arc<Blob>| blob.size())?;
    for (name, may_map) in [("[method]sealed.load", false), ("[method]sealed.map", true)] {
        api.plain(name, move |host, (this, offset, size): (BlobHandle, u64, u32)| {
            let blob = host.handles.get(&this)?.clone();
            let transfer =
                blob.check_range(offset, size).map(|()| Transfer { blob, offset, size, may_map });
            Ok((Filled::whole::<T, State>(host.handles.deliver(transfer.map_err(Into::into))?),))
        })?;
    }
    api.plain("[method]sealed.bytes-mapped", |host, (this,): (BlobHandle,)| {
        let blob = host.handles.get(&this)?;
        Ok((host.mappings.as_ref().map_or(0, |mappings| mappings.bytes_of_blob(blob) as u64),))
    })?;
    api.plain("[method]sealed.unmap", |host, (this,): (BlobHandle,)| {
        if let Some(mappings) = host.mappings {
            mappings.unmap_blob(host.handles.get(&this)?)?;
        }
        Ok(())
    })?;
    api.plain("[method]sealed.release", |host, (this,): (BlobHandle,)| {
        host.handles.get(&this)?.release();
        Ok(())
    })
}

async fn permit(host: &mut View<'_, State>, name: &str) -> Result<()> {
    Member::check_name(name)?;
    host.handles.require_room(1)?;
    host.gate.permit(&Request::Team(name.into())).await
}

async fn create(mut host: View<'_, State>, (name,): (String,)) -> Reply<Resource<BlobWriter>> {
    permit(&mut host, &name).await?;
    Ok(host.handles.insert(host.state.member.create_blob(&name)?)?)
}

async fn open(mut host: View<'_, State>, (name, timeout): (String, Timeout)) -> Reply<BlobHandle> {
    permit(&mut host, &name).await?;
    let blob = host.state.member.blob_async(&name, duration(timeout)).await?;
    Ok(host.handles.insert(Arc::new(blob))?)
}
