//! `lockgate:sys/pipes`

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use nix::poll::PollFlags;
use wasmtime::component::{ComponentType, Lift, Linker, Lower, Resource};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{Pollable, subscribe};

use super::State;
use super::command::Command;
use crate::base::error::fail;
use crate::base::status::ExitStatus;
use crate::bind::{Binder, Handles, Has, Reply, Timeout, View, Waiting, duration};
use crate::children::{
    Link, MAX_STAGES, Pipeline, PipelineStatus, Reader, Stream, Wiring, Writer, capture,
};
use crate::policy::{Access, Request};
use crate::sync::Blob;
use crate::wait;

#[derive(ComponentType, Lift)]
#[component(variant)]
enum WitSource {
    #[component(name = "null")]
    Null,
    #[component(name = "inherit")]
    Inherit,
    #[component(name = "piped")]
    Piped,
    #[component(name = "from")]
    From(Resource<Reader>),
}

#[derive(ComponentType, Lift)]
#[component(variant)]
enum WitSink {
    #[component(name = "null")]
    Null,
    #[component(name = "inherit")]
    Inherit,
    #[component(name = "piped")]
    Piped,
    #[component(name = "to")]
    To(Resource<Writer>),
}

#[derive(ComponentType, Lift)]
#[component(variant)]
enum WitErrorSink {
    #[component(name = "null")]
    Null,
    #[component(name = "inherit")]
    Inherit,
    #[component(name = "piped")]
    Piped,
    #[component(name = "to")]
    To(Resource<Writer>),
    #[component(name = "stdout")]
    Stdout,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum WitStatus {
    #[component(name = "code")]
    Code(u8),
    #[component(name = "signal")]
    Signal(u8),
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct WitOutcome {
    success: bool,
    stages: Vec<WitStatus>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct WitCaptured {
    outcome: WitOutcome,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl From<PipelineStatus> for WitOutcome {
    fn from(outcome: PipelineStatus) -> Self {
        let convert = |status: ExitStatus| match status {
            ExitStatus::Code(code) => WitStatus::Code(code),
            ExitStatus::Signal(signal) => WitStatus::Signal(signal),
        };
        Self { success: outcome.success, stages: outcome.stages.into_iter().map(convert).collect() }
    }
}

/// Ready when each descriptor is ready or closed.
struct Readiness(Vec<Weak<dyn AsFd + Send + Sync>>, PollFlags);

impl Readiness {
    fn of(stream: &Stream, events: PollFlags) -> Self {
        Self(vec![Arc::downgrade(&stream.endpoint) as _], events)
    }
}

#[async_trait]
impl Pollable for Readiness {
    async fn ready(&mut self) {
        for fd in self.0.iter().filter_map(Weak::upgrade) {
            wait::ready(fd.as_fd(), self.1).await;
        }
    }
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "pipes", waiting)?;

    api.resource::<Reader>("reader")?;
    api.async_fn("[static]reader.open", reader_open)?;
    api.fallible("[static]reader.from-blob", |host, (blob,): (Resource<Arc<Blob>>,)| {
        let reader = Reader::from_blob(host.handles.get(&blob)?)?;
        Ok(host.handles.insert(reader)?)
    })?;
    api.async_fn("[method]reader.read", read)?;
    pollable(&mut api, "[method]reader.subscribe", |reader: &Reader| {
        Readiness::of(&reader.stream, PollFlags::POLLIN)
    })?;

    api.resource::<Writer>("writer")?;
    api.async_fn("[static]writer.open", writer_open)?;
    api.async_fn("[method]writer.write", write)?;
    pollable(&mut api, "[method]writer.subscribe", |writer: &Writer| {
        Readiness::of(&writer.stream, PollFlags::POLLOUT)
    })?;

    api.resource::<Command>("command")?;
    api.plain("[constructor]command", |host, (program, args): (String, Vec<String>)| {
        command(host, Request::run(program, args))
    })?;
    api.plain("[static]command.shell", |host, (line,): (String,)| {
        command(host, Request::shell(line))
    })?;
    api.fallible(
        "[method]command.env",
        |host, (this, name, value): (Resource<Command>, String, String)| {
            Ok(host.handles.get_mut(&this)?.set_env(name, value, &host.state.command_bytes)?)
        },
    )?;
    api.fallible(
        "[method]command.current-dir",
        |host, (this, path): (Resource<Command>, String)| {
            Ok(host.handles.get_mut(&this)?.set_dir(path, &host.state.command_bytes)?)
        },
    )?;

    api.resource::<Pipeline>("child")?;
    bind_take(&mut api, "[method]child.take-stdin", |child| child.stdin.take())?;
    bind_take(&mut api, "[method]child.take-stdout", |child| child.stdout.take())?;
    bind_take(&mut api, "[method]child.take-stderr", |child| child.stderr.take())?;
    api.async_fn("[method]child.wait", child_wait)?;
    api.fallible("[method]child.signal", |host, (this, number): (Resource<Pipeline>, u8)| {
        Ok(host.handles.get(&this)?.signal(number)?)
    })?;
    pollable(&mut api, "[method]child.subscribe", |child: &Pipeline| {
        Readiness(
            child.stages.iter().map(|stage| stage.process.exit_notice() as _).collect(),
            PollFlags::POLLIN,
        )
    })?;

    api.async_fn("spawn", spawn)?;
    api.async_fn("output", output)
}

fn pollable<T: Has<State>, R: 'static>(
    api: &mut Binder<'_, T, State>,
    name: &str,
    of: fn(&R) -> Readiness,
) -> wasmtime::Result<()> {
    api.plain(name, move |host, (this,): (Resource<R>,)| {
        let readiness = host.table.push(of(host.handles.get(&this)?))?;
        Ok((subscribe(host.table, readiness)?,))
    })
}

fn bind_take<T: Has<State>, S: Send + 'static>(
    api: &mut Binder<'_, T, State>,
    name: &str,
    take: fn(&mut Pipeline) -> Option<S>,
) -> wasmtime::Result<()> {
    api.plain(name, move |host, (this,): (Resource<Pipeline>,)| {
        let stream = take(host.handles.get_mut(&this)?);
        Ok((stream.map(|stream| host.handles.insert(stream)).transpose()?,))
    })
}

async fn reader_open(host: View<'_, State>, (uri,): (String,)) -> Reply<Resource<Reader>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Read, &uri).await?;
    Ok(host.handles.insert(Reader::open(&target, &uri)?)?)
}

async fn read(
    host: View<'_, State>,
    (this, max, timeout): (Resource<Reader>, u32, Timeout),
) -> Reply<Vec<u8>> {
    let reader = host.handles.get(&this)?;
    let bytes = reader.read(max as usize, duration(timeout)).await?;
    if reader.stream.endpoint.is_file() {
        host.usage.bytes_read.add(bytes.len());
    }
    Ok(bytes)
}

async fn writer_open(
    host: View<'_, State>,
    (uri, append): (String, bool),
) -> Reply<Resource<Writer>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Write, &uri).await?;
    Ok(host.handles.insert(Writer::open(&target, &uri, append)?)?)
}

async fn write(
    host: View<'_, State>,
    (this, bytes, timeout): (Resource<Writer>, Vec<u8>, Timeout),
) -> Reply<u32> {
    let writer = host.handles.get(&this)?;
    if !writer.stream.endpoint.is_file() {
        return Ok(writer.write(&bytes, duration(timeout)).await? as u32);
    }
    let budget = &host.state.write_budget;
    if !budget.spend(bytes.len() as u64) {
        fail!(LimitExceeded, "{}", budget.refusal());
    }
    let written = writer.write(&bytes, duration(timeout)).await;
    let count = *written.as_ref().unwrap_or(&0);
    budget.refund((bytes.len() - count) as u64);
    host.usage.bytes_written.add(count);
    Ok(written? as u32)
}

fn command(host: View<'_, State>, request: Request) -> wasmtime::Result<(Resource<Command>,)> {
    Ok((host.handles.insert(Command::new(request, &host.state.command_bytes))?,))
}

async fn child_wait(
    host: View<'_, State>,
    (this, timeout): (Resource<Pipeline>, Timeout),
) -> Reply<WitOutcome> {
    Ok(host.handles.get_mut(&this)?.wait(duration(timeout)).await?.into())
}

type Stages = Vec<Resource<Command>>;

fn requests(handles: &Handles, stages: &Stages) -> Reply<Vec<Request>> {
    if stages.is_empty() {
        fail!(InvalidArgument, "a pipeline needs at least one stage");
    }
    if stages.len() > MAX_STAGES {
        fail!(LimitExceeded, "a pipeline may have at most {MAX_STAGES} stages");
    }
    stages.iter().map(|stage| Ok(handles.get(stage)?.request()?.clone())).collect()
}

async fn spawn(
    host: View<'_, State>,
    (stages, stdin, stdout, stderr): (Stages, WitSource, WitSink, WitErrorSink),
) -> Reply<Resource<Pipeline>> {
    let handles = &mut *host.handles;
    let wiring = Wiring {
        stdin: match stdin {
            WitSource::Null => Link::Null,
            WitSource::Inherit => Link::Inherit,
            WitSource::Piped => Link::Piped,
            WitSource::From(reader) => Link::Stream(handles.remove(reader)?),
        },
        stdout: match stdout {
            WitSink::Null => Link::Null,
            WitSink::Inherit => Link::Inherit,
            WitSink::Piped => Link::Piped,
            WitSink::To(writer) => Link::Stream(handles.remove(writer)?),
        },
        stderr: match stderr {
            WitErrorSink::Null => Some(Link::Null),
            WitErrorSink::Inherit => Some(Link::Inherit),
            WitErrorSink::Piped => Some(Link::Piped),
            WitErrorSink::To(writer) => Some(Link::Stream(handles.remove(writer)?)),
            WitErrorSink::Stdout => None,
        },
    };
    // Taking a pipe cannot report an error, so there must be room for those too.
    let piped = [
        matches!(wiring.stdin, Link::Piped),
        matches!(wiring.stdout, Link::Piped),
        matches!(wiring.stderr, Some(Link::Piped)),
    ];
    handles.require_room(1 + piped.iter().filter(|&&piped| piped).count())?;
    let requests = requests(host.handles, &stages)?;
    let pipeline = host.state.parent.spawn(requests, wiring, &host.state.stdio).await?;
    Ok(host.handles.insert(pipeline)?)
}

async fn output(
    host: View<'_, State>,
    (stages, input, max_bytes, timeout): (Stages, Vec<u8>, u32, Timeout),
) -> Reply<WitCaptured> {
    let requests = requests(host.handles, &stages)?;
    let wiring = Wiring { stdin: Link::Piped, stdout: Link::Piped, stderr: Some(Link::Piped) };
    let pipeline = host.state.parent.spawn(requests, wiring, &host.state.stdio).await?;
    let captured =
        wait::within(duration(timeout), capture::run(pipeline, &input, max_bytes as usize)).await?;
    Ok(WitCaptured {
        outcome: captured.outcome.into(),
        stdout: captured.stdout,
        stderr: captured.stderr,
    })
}
