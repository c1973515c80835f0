//! Checks a pipeline, wires its streams and starts its stages.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::unistd::pipe2;

use super::State;
use super::pipeline::{LastReader, Pipeline, Stage};
use super::relay::Relay;
use super::shell::ShellLine;
use super::stream::{Reader, Writer};
use crate::base::error::{Doing, Result, fail};
use crate::gate::Gate;
use crate::policy::{Permit, Request};
use crate::process::{Invocation, Process};
use crate::stdio::{Output, Stdio, WorkerOutput};

pub(super) const MAX_STAGES: usize = 64;

/// What one of a pipeline's three streams is connected to.
pub(super) enum Link<S> {
    Null,
    Inherit,
    Piped,
    Stream(S),
}

pub(super) struct Wiring {
    pub stdin: Link<Reader>,
    pub stdout: Link<Writer>,
    /// None sends it wherever stdout goes.
    pub stderr: Option<Link<Writer>>,
}

impl State {
    pub(super) async fn spawn(
        &mut self,
        gate: &Gate,
        requests: Vec<Request>,
        wiring: Wiring,
    ) -> Result<Pipeline> {
        let permits = gate.launch(&requests).await?;
        let stdio = &self.stdio;
        let policy = gate.policy();
        let mut pipeline = Pipeline::default();
        pipeline.charge = self.children.charge(requests.len());
        if pipeline.charge.is_none() {
            fail!(
                LimitExceeded,
                "{} children may exist at once: drop some, or raise {}",
                self.children.limit(),
                policy.wording().limit("children")
            );
        }

        let mut input = Arc::new(pipeline.connect_stdin(wiring.stdin, stdio)?);
        let [stdout_relay, stderr_relay] = &mut self.relays;
        let (output, stdout, last_reader) =
            pipeline.connect_output(wiring.stdout, &stdio.stdout, stdout_relay, "stdout").await?;
        (pipeline.stdout, pipeline.last_reader) = (stdout, last_reader);
        let (errors, stderr, _) = match wiring.stderr {
            Some(link) => {
                pipeline.connect_output(link, &stdio.stderr, stderr_relay, "stderr").await?
            }
            None => (output.clone(), None, LastReader::Permanent),
        };
        pipeline.stderr = stderr;

        let count = requests.len();
        for (request, permit) in requests.into_iter().zip(permits) {
            let (next_input, stage_output) = if pipeline.stages.len() + 1 == count {
                (input.clone(), output.clone())
            } else {
                pipe().map(|(read_end, write_end)| (read_end.into(), write_end.into()))?
            };
            let streams = [std::mem::replace(&mut input, next_input), stage_output, errors.clone()];
            let process = self.start(gate, &request, permit, streams).await?;
            let auditor = gate.auditor().clone();
            pipeline.stages.push(Stage::new(process, request, auditor, self.usage.clone()));
        }
        Ok(pipeline)
    }

    async fn start(
        &mut self,
        gate: &Gate,
        request: &Request,
        Permit { policy, rule, dir }: Permit,
        streams: [Arc<OwnedFd>; 3],
    ) -> Result<Process> {
        let Some(launch) = request.launch() else {
            fail!(InvalidArgument, "{request} starts no program")
        };
        let dir = dir.transpose().doing("cannot enter the working directory")?;
        let current = gate.policy();
        self.stations.retain(|station| station.is_current(&current));
        let known = self.stations.iter().position(|station| station.serves(&rule));
        let index = known.unwrap_or(self.stations.len());
        if known.is_none() {
            let extras = self.extras.for_jail(gate, &policy, &rule)?;
            self.stations.push(self.launcher.station(&policy, &rule, extras)?);
        }

        let mut shell;
        let mut invocation =
            Invocation { args: launch.args, env: launch.env, dir, streams, note: None };
        if let Request::Shell { line, .. } = request {
            shell = ShellLine::new(line, launch.env.iter().chain(policy.child_env()));
            for (name, value) in launch.env {
                shell.env.entry(name.clone()).or_insert_with(|| value.clone());
            }
            let note = shell.prelude.as_deref();
            invocation = Invocation { args: &shell.args, env: &shell.env, note, ..invocation };
        }
        self.launcher.start(&self.stations[index], invocation).await
    }
}

impl Pipeline {
    fn connect_stdin(&mut self, link: Link<Reader>, stdio: &Stdio) -> Result<OwnedFd> {
        match link {
            Link::Null => null(),
            Link::Inherit => {
                stdio.stdin.for_child().doing("cannot pass on stdin")?.map_or_else(null, Ok)
            }
            Link::Stream(reader) => reader.hand_over(),
            Link::Piped => {
                let (theirs, ours) = pipe()?;
                self.stdin = Some(Writer::pipe(ours, "a child's stdin".into())?);
                Ok(theirs)
            }
        }
    }

    /// The child's end, the guest's if it gets one, and who is reading.
    async fn connect_output(
        &mut self,
        link: Link<Writer>,
        inherited: &WorkerOutput,
        relay: &mut Option<Arc<Relay>>,
        name: &str,
    ) -> Result<(Arc<OwnedFd>, Option<Reader>, LastReader)> {
        Ok(match link {
            Link::Null => (null()?.into(), None, LastReader::Permanent),
            Link::Stream(Writer { stream, only_appends: true }) => {
                let file = Output::fd(stream.hand_over()?).doing("cannot start a relay")?;
                let relay = start_relay(WorkerOutput::new(file, false))?;
                (self.attach(&relay)?, None, LastReader::Permanent)
            }
            Link::Stream(Writer { stream, .. }) => {
                let reader = if stream.endpoint.is_file() {
                    LastReader::Permanent
                } else {
                    LastReader::Elsewhere
                };
                (stream.hand_over()?.into(), None, reader)
            }
            Link::Piped => {
                let (ours, theirs) = pipe()?;
                let reader = Reader::pipe(ours, format!("a child's {name}"))?;
                let (pipe, reached_end) =
                    (Arc::downgrade(&reader.stream.endpoint), reader.reached_end.clone());
                (theirs.into(), Some(reader), LastReader::Guest { pipe, reached_end })
            }
            Link::Inherit => {
                // A relay queues its last bytes without waiting, so earlier ones must be out first.
                let _ = inherited.delivered().await;
                let relay = match relay {
                    Some(relay) => relay,
                    None => relay.insert(start_relay(inherited.clone())?),
                };
                (self.attach(relay)?, None, LastReader::GuestOutput(inherited.clone()))
            }
        })
    }

    fn attach(&mut self, relay: &Arc<Relay>) -> Result<Arc<OwnedFd>> {
        self.relays.push(relay.clone());
        Ok(relay.open_for_child().doing("cannot open a relay")?.into())
    }
}

fn start_relay(output: WorkerOutput) -> Result<Arc<Relay>> {
    Ok(Relay::start(output).doing("cannot start a relay")?.into())
}

fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    pipe2(OFlag::O_CLOEXEC).doing("cannot make a pipe")
}

fn null() -> Result<OwnedFd> {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map(Into::into)
        .doing("cannot open /dev/null")
}
