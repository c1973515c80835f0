//! `lockgate:sys/sync`

use std::sync::Arc;

use wasmtime::component::{Linker, Resource};

use crate::base::error::Result;
use crate::bind::{Binder, Has, Reply, Setup, Timeout, View, Waiting, duration};
use crate::policy::Request;
use crate::sync::{Barrier, Batch, Channel, Counter, Member, Mode, RwLock, Semaphore, WaitGroup};

pub(crate) struct State {
    member: Member,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self { member: setup.member.clone() }
    }
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "sync", waiting)?;

    api.resource::<Barrier>("barrier")?;
    api.async_fn("[static]barrier.open", barrier_open)?;
    api.async_fn("[method]barrier.wait", barrier_wait)?;
    api.async_fn("[method]barrier.exchange", barrier_exchange)?;
    api.fallible("[method]barrier.reset", |host, (this, parties): (Resource<Barrier>, u32)| {
        Ok(host.handles.get(&this)?.reset(parties)?)
    })?;

    api.resource::<Semaphore>("semaphore")?;
    api.async_fn("[static]semaphore.open", semaphore_open)?;
    api.async_fn("[method]semaphore.wait", semaphore_wait)?;
    api.fallible("[method]semaphore.post", |host, (this, permits): (Resource<Semaphore>, u32)| {
        Ok(host.handles.get(&this)?.post(permits)?)
    })?;
    api.fallible("[method]semaphore.try-wait", |host, (this,): (Resource<Semaphore>,)| {
        Ok(host.handles.get(&this)?.try_wait())
    })?;

    api.resource::<WaitGroup>("wait-group")?;
    api.async_fn("[static]wait-group.open", wait_group_open)?;
    api.async_fn("[method]wait-group.wait", wait_group_wait)?;
    api.getter("[method]wait-group.count", WaitGroup::count)?;
    api.fallible("[method]wait-group.add", |host, (this, delta): (Resource<WaitGroup>, i32)| {
        Ok(host.handles.get(&this)?.add(delta)?)
    })?;
    api.fallible("[method]wait-group.done", |host, (this,): (Resource<WaitGroup>,)| {
        Ok(host.handles.get(&this)?.add(-1)?)
    })?;
    api.fallible("[method]wait-group.clear", |host, (this,): (Resource<WaitGroup>,)| {
        host.handles.get(&this)?.clear();
        Ok(())
    })?;

    api.resource_with("rw-lock", |mut lock: RwLock| lock.unlock())?;
    api.async_fn("[static]rw-lock.open", lock_open)?;
    api.async_fn_unless("[method]rw-lock.read", try_lock(Mode::Read), lock_read)?;
    api.async_fn_unless("[method]rw-lock.write", try_lock(Mode::Write), lock_write)?;
    api.plain("[method]rw-lock.unlock", |host, (this,): (Resource<RwLock>,)| {
        host.handles.get_mut(&this)?.unlock();
        Ok(())
    })?;
    api.fallible(
        "[method]rw-lock.get",
        |host, (this, offset, size): (Resource<RwLock>, u32, u32)| {
            Ok(host.handles.get(&this)?.get(offset, size)?)
        },
    )?;
    api.fallible(
        "[method]rw-lock.set",
        |host, (this, offset, bytes): (Resource<RwLock>, u32, Vec<u8>)| {
            Ok(host.handles.get(&this)?.set(offset, &bytes)?)
        },
    )?;

    api.resource::<Counter>("counter")?;
    api.async_fn("[static]counter.open", counter_open)?;
    api.plain("[method]counter.add", |host, (this, delta): (Resource<Counter>, i64)| {
        Ok((host.handles.get(&this)?.add(delta),))
    })?;

    api.resource::<Channel>("channel")?;
    api.async_fn("[static]channel.open", channel_open)?;
    api.async_fn("[method]channel.send", channel_send)?;
    api.async_fn("[method]channel.receive", channel_receive)?;
    api.async_fn("[method]channel.send-batch", channel_send_batch)?;
    api.async_fn("[method]channel.receive-batch", channel_receive_batch)?;
    api.async_fn("[static]channel.select", channel_select)?;
    api.fallible("[method]channel.finish", |host, (this,): (Resource<Channel>,)| {
        Ok(host.handles.get(&this)?.finish()?)
    })?;
    api.fallible("[method]channel.close", |host, (this,): (Resource<Channel>,)| {
        host.handles.get(&this)?.close();
        Ok(())
    })
}

async fn open<O: Send + 'static>(
    host: View<'_, State>,
    name: &str,
    open: impl FnOnce(&Member) -> Result<O>,
) -> Reply<Resource<O>> {
    Member::check_name(name)?;
    host.handles.require_room(1)?;
    host.gate.permit(&Request::Team(name.into())).await?;
    Ok(host.handles.insert(open(&host.state.member)?)?)
}

async fn barrier_open(
    host: View<'_, State>,
    (name, parties): (String, u32),
) -> Reply<Resource<Barrier>> {
    open(host, &name, |member| Barrier::open(member, &name, parties)).await
}

async fn barrier_wait(
    host: View<'_, State>,
    (this, timeout): (Resource<Barrier>, Timeout),
) -> Reply<bool> {
    Ok(host.handles.get(&this)?.wait_async(duration(timeout)).await?)
}

async fn barrier_exchange(
    host: View<'_, State>,
    (this, bytes, timeout): (Resource<Barrier>, Vec<u8>, Timeout),
) -> Reply<Arc<[Vec<u8>]>> {
    Ok(host.handles.get(&this)?.share(bytes, duration(timeout)).await?)
}

async fn semaphore_open(
    host: View<'_, State>,
    (name, permits): (String, u32),
) -> Reply<Resource<Semaphore>> {
    open(host, &name, |member| Semaphore::open(member, &name, permits)).await
}

async fn semaphore_wait(
    host: View<'_, State>,
    (this, timeout): (Resource<Semaphore>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get(&this)?.wait(duration(timeout)).await?)
}

async fn wait_group_open(
    host: View<'_, State>,
    (name, count): (String, i32),
) -> Reply<Resource<WaitGroup>> {
    open(host, &name, |member| WaitGroup::open(member, &name, count)).await
}

async fn wait_group_wait(
    host: View<'_, State>,
    (this, timeout): (Resource<WaitGroup>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get(&this)?.wait(duration(timeout)).await?)
}

async fn lock_open(host: View<'_, State>, (name, size): (String, u32)) -> Reply<Resource<RwLock>> {
    open(host, &name, |member| RwLock::open(member, &name, size)).await
}

fn try_lock(mode: Mode) -> impl Fn(View<'_, State>, &(Resource<RwLock>, Timeout)) -> Option<()> {
    move |host, (this, _)| host.handles.get_mut(this).ok()?.try_lock(mode).then_some(())
}

async fn lock_read(
    host: View<'_, State>,
    (this, timeout): (Resource<RwLock>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get_mut(&this)?.lock(Mode::Read, duration(timeout)).await?)
}

async fn lock_write(
    host: View<'_, State>,
    (this, timeout): (Resource<RwLock>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get_mut(&this)?.lock(Mode::Write, duration(timeout)).await?)
}

async fn counter_open(host: View<'_, State>, (name,): (String,)) -> Reply<Resource<Counter>> {
    open(host, &name, |member| Counter::open(member, &name)).await
}

async fn channel_open(
    host: View<'_, State>,
    (name, capacity, senders): (String, u32, u32),
) -> Reply<Resource<Channel>> {
    open(host, &name, |member| Channel::open(member, &name, capacity, senders)).await
}

async fn channel_send(
    host: View<'_, State>,
    (this, message, timeout): (Resource<Channel>, Vec<u8>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get(&this)?.send_async(message, duration(timeout)).await?)
}

async fn channel_receive(
    host: View<'_, State>,
    (this, timeout): (Resource<Channel>, Timeout),
) -> Reply<Option<Vec<u8>>> {
    Ok(host.handles.get(&this)?.receive_async(duration(timeout)).await?)
}

async fn channel_send_batch(
    host: View<'_, State>,
    (this, bytes, lengths, timeout): (Resource<Channel>, Vec<u8>, Vec<u32>, Timeout),
) -> Reply<()> {
    Ok(host.handles.get(&this)?.send_batch(Batch { bytes, lengths }, duration(timeout)).await?)
}

async fn channel_receive_batch(
    host: View<'_, State>,
    (this, most, timeout): (Resource<Channel>, u32, Timeout),
) -> Reply<Option<(Vec<u8>, Vec<u32>)>> {
    let batch = host.handles.get(&this)?.receive_batch(most, duration(timeout)).await?;
    Ok(batch.map(|Batch { bytes, lengths }| (bytes, lengths)))
}

async fn channel_select(
    host: View<'_, State>,
    (handles, timeout): (Vec<Resource<Channel>>, Timeout),
) -> Reply<(u32, Option<Vec<u8>>)> {
    let channels = handles.iter().map(|it| host.handles.get(it)).collect::<Result<Vec<_>, _>>()?;
    Ok(Channel::receive_any(&channels, duration(timeout)).await?)
}
