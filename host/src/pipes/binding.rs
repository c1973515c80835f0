//! `lockgate:sys/pipes`

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use nix::poll::PollFlags;
use wasmtime::component::{ComponentType, Lift, Linker, Lower, Resource};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{Pollable, subscribe};

use super::capture;
use super::command::Command;
use super::pipeline::{Outcome, Pipeline};
use super::start::{Link, MAX_STAGES, Wiring};
use super::stream::{Reader, Stream, Writer};
use crate::bind::{Binder, Reply, Timeout, Waiting, duration};
use crate::context::Host;
use crate::error::fail;
use crate::policy::Access;
use crate::{ExitStatus, LockgateView, Request, wait};

#[derive(ComponentType, Lift)]
#[component(variant)]
enum Source {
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
enum Sink {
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
enum ErrorSink {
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

impl From<Outcome> for WitOutcome {
    fn from(outcome: Outcome) -> Self {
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

pub(crate) fn link<T: LockgateView>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "pipes", waiting)?;

    api.resource::<Reader>("reader")?;
    api.blocking("[static]reader.open", reader_open)?;
    api.blocking("[method]reader.read", read)?;
    pollable(&mut api, "[method]reader.subscribe", |reader: &Reader| {
        Readiness::of(&reader.stream, PollFlags::POLLIN)
    })?;

    api.resource::<Writer>("writer")?;
    api.blocking("[static]writer.open", writer_open)?;
    api.blocking("[method]writer.write", write)?;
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
            Ok(host.handles.get_mut(&this)?.set_env(name, value, &host.pipes.command_bytes)?)
        },
    )?;
    api.fallible(
        "[method]command.current-dir",
        |host, (this, path): (Resource<Command>, String)| {
            Ok(host.handles.get_mut(&this)?.set_dir(path, &host.pipes.command_bytes)?)
        },
    )?;

    api.resource::<Pipeline>("child")?;
    taker(&mut api, "[method]child.take-stdin", |child| child.stdin.take())?;
    taker(&mut api, "[method]child.take-stdout", |child| child.stdout.take())?;
    taker(&mut api, "[method]child.take-stderr", |child| child.stderr.take())?;
    api.blocking("[method]child.wait", child_wait)?;
    api.fallible("[method]child.signal", |host, (this, number): (Resource<Pipeline>, u8)| {
        Ok(host.handles.get(&this)?.signal(number)?)
    })?;
    pollable(&mut api, "[method]child.subscribe", |child: &Pipeline| {
        Readiness(
            child.stages.iter().map(|stage| stage.process.exit_notice() as _).collect(),
            PollFlags::POLLIN,
        )
    })?;

    api.blocking("spawn", spawn)?;
    api.blocking("output", output)
}

fn pollable<T: LockgateView, R: 'static>(
    api: &mut Binder<'_, T>,
    name: &str,
    of: fn(&R) -> Readiness,
) -> wasmtime::Result<()> {
    api.instance.func_wrap(name, move |mut store, (this,): (Resource<R>,)| {
        let view = store.data_mut().lockgate();
        let readiness = view.table.push(of(view.ctx.host.handles.get(&this)?))?;
        Ok((subscribe(view.table, readiness)?,))
    })
}

fn taker<T: LockgateView, S: Send + 'static>(
    api: &mut Binder<'_, T>,
    name: &str,
    take: fn(&mut Pipeline) -> Option<S>,
) -> wasmtime::Result<()> {
    api.plain(name, move |host, (this,): (Resource<Pipeline>,)| {
        let stream = take(host.handles.get_mut(&this)?);
        Ok((stream.map(|stream| host.handles.insert(stream)).transpose()?,))
    })
}

async fn reader_open(host: &mut Host, (uri,): (String,)) -> Reply<Resource<Reader>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Read, &uri).await?;
    Ok(host.handles.insert(Reader::open(&target, &uri)?)?)
}

async fn read(
    host: &mut Host,
    (this, max, timeout): (Resource<Reader>, u32, Timeout),
) -> Reply<Vec<u8>> {
    Ok(host.handles.get(&this)?.read(max as usize, duration(timeout)).await?)
}

async fn writer_open(host: &mut Host, (uri, append): (String, bool)) -> Reply<Resource<Writer>> {
    host.handles.require_room(1)?;
    let target = host.gate.file(Access::Write, &uri).await?;
    Ok(host.handles.insert(Writer::open(&target, &uri, append)?)?)
}

async fn write(
    host: &mut Host,
    (this, bytes, timeout): (Resource<Writer>, Vec<u8>, Timeout),
) -> Reply<u32> {
    Ok(host.handles.get(&this)?.write(&bytes, duration(timeout)).await? as u32)
}

fn command(host: &mut Host, request: Request) -> wasmtime::Result<(Resource<Command>,)> {
    Ok((host.handles.insert(Command::new(request, &host.pipes.command_bytes))?,))
}

async fn child_wait(
    host: &mut Host,
    (this, timeout): (Resource<Pipeline>, Timeout),
) -> Reply<WitOutcome> {
    Ok(host.handles.get_mut(&this)?.wait(duration(timeout)).await?.into())
}

type Stages = Vec<Resource<Command>>;

fn requests(host: &Host, stages: &Stages) -> Reply<Vec<Request>> {
    if stages.is_empty() {
        fail!(InvalidArgument, "a pipeline needs at least one stage");
    }
    if stages.len() > MAX_STAGES {
        fail!(LimitExceeded, "a pipeline may have at most {MAX_STAGES} stages");
    }
    stages.iter().map(|stage| Ok(host.handles.get(stage)?.request()?.clone())).collect()
}

async fn spawn(
    host: &mut Host,
    (stages, stdin, stdout, stderr): (Stages, Source, Sink, ErrorSink),
) -> Reply<Resource<Pipeline>> {
    let handles = &mut host.handles;
    let wiring = Wiring {
        stdin: match stdin {
            Source::Null => Link::Null,
            Source::Inherit => Link::Inherit,
            Source::Piped => Link::Piped,
            Source::From(reader) => Link::Stream(handles.remove(reader)?),
        },
        stdout: match stdout {
            Sink::Null => Link::Null,
            Sink::Inherit => Link::Inherit,
            Sink::Piped => Link::Piped,
            Sink::To(writer) => Link::Stream(handles.remove(writer)?),
        },
        stderr: match stderr {
            ErrorSink::Null => Some(Link::Null),
            ErrorSink::Inherit => Some(Link::Inherit),
            ErrorSink::Piped => Some(Link::Piped),
            ErrorSink::To(writer) => Some(Link::Stream(handles.remove(writer)?)),
            ErrorSink::Stdout => None,
        },
    };
    // Taking a pipe cannot report an error, so there must be room for those too.
    let piped = [
        matches!(wiring.stdin, Link::Piped),
        matches!(wiring.stdout, Link::Piped),
        matches!(wiring.stderr, Some(Link::Piped)),
    ];
    handles.require_room(1 + piped.iter().filter(|&&piped| piped).count())?;
    let requests = requests(host, &stages)?;
    let pipeline = host.pipes.spawn(&mut host.gate, &host.stdio, requests, wiring).await?;
    Ok(host.handles.insert(pipeline)?)
}

async fn output(
    host: &mut Host,
    (stages, input, max_bytes, timeout): (Stages, Vec<u8>, u32, Timeout),
) -> Reply<WitCaptured> {
    let requests = requests(host, &stages)?;
    let wiring = Wiring { stdin: Link::Piped, stdout: Link::Piped, stderr: Some(Link::Piped) };
    let pipeline = host.pipes.spawn(&mut host.gate, &host.stdio, requests, wiring).await?;
    let captured =
        wait::within(duration(timeout), capture::run(pipeline, &input, max_bytes as usize)).await?;
    Ok(WitCaptured {
        outcome: captured.outcome.into(),
        stdout: captured.stdout,
        stderr: captured.stderr,
    })
}
