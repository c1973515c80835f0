//! Checks a pipeline, wires its streams and starts its stages.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::parent::{NewChild, Parent};
use super::pipeline::{LastReader, Pipeline};
use super::relay::Relay;
use super::shell::ShellLine;
use super::stream::{Reader, Writer};
use crate::base::error::{Doing, Result, fail};
use crate::base::unshared;
use crate::policy::{Permit, Policy, Request};
use crate::process::Invocation;
use crate::stdio::{Output, Stdio, WorkerOutput};

pub(crate) const MAX_STAGES: usize = 64;

/// What one of a pipeline's three streams is connected to.
pub(crate) enum Link<S> {
    Null,
    Inherit,
    Piped,
    Stream(S),
}

pub(crate) struct Wiring {
    pub stdin: Link<Reader>,
    pub stdout: Link<Writer>,
    /// None sends it wherever stdout goes.
    pub stderr: Option<Link<Writer>>,
}

impl Parent {
    /// Starts a guest's pipeline. `stdio` is what its stages can inherit.
    pub async fn spawn(
        &self,
        requests: Vec<Request>,
        wiring: Wiring,
        stdio: &Stdio,
    ) -> Result<Pipeline> {
        let permits = self.gate().launch(&requests).await?;
        let count = requests.len();
        let charge = self.reserve(count)?;
        let mut pipeline = Pipeline::new(self.children().clone());

        let mut input = Arc::new(pipeline.connect_stdin(wiring.stdin, stdio)?);
        let (output, stdout, last_reader) =
            pipeline.connect_output(wiring.stdout, &stdio.stdout, self, "stdout").await?;
        (pipeline.stdout, pipeline.last_reader) = (stdout, last_reader);
        let (errors, stderr, _) = match wiring.stderr {
            Some(link) => pipeline.connect_output(link, &stdio.stderr, self, "stderr").await?,
            None => (output.clone(), None, LastReader::Permanent),
        };
        pipeline.stderr = stderr;

        for (request, Permit { policy, rule, dir }) in requests.into_iter().zip(permits) {
            let (next_input, stage_output) = if pipeline.stages.len() + 1 == count {
                (input.clone(), output.clone())
            } else {
                pipeline.pipe().map(|(read_end, write_end)| (read_end.into(), write_end.into()))?
            };
            let streams = [std::mem::replace(&mut input, next_input), stage_output, errors.clone()];
            let dir = dir.transpose().doing("cannot enter the working directory")?;
            let child = NewChild {
                invocation: Invocation { dir, ..invocation(&request, &policy, streams)? },
                jail: self.jail(&policy, &rule)?,
                request,
                relays: pipeline.relays.clone(),
                charge: charge.clone(),
                deadline: None,
            };
            pipeline.stages.push(self.start(child).await?);
        }
        Ok(pipeline)
    }
}

fn invocation(
    request: &Request,
    policy: &Policy,
    streams: [Arc<OwnedFd>; 3],
) -> Result<Invocation> {
    let Some(launch) = request.launch() else {
        fail!(InvalidArgument, "{request} starts no program")
    };
    let set = |(name, value): (&String, &String)| (name.into(), Some(value.into()));
    let mut invocation = Invocation::new(launch.args, streams);
    invocation.env.extend(launch.env.iter().map(set));
    if let Request::Shell { line, .. } = request {
        let shell = ShellLine::new(line, launch.env.iter().chain(policy.child_env()));
        invocation.args = shell.args.into_iter().map(Into::into).collect();
        invocation.env.extend(shell.env.iter().map(set));
        invocation.note = shell.prelude;
    }
    Ok(invocation)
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
                let (theirs, ours) = self.pipe()?;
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
        parent: &Parent,
        name: &str,
    ) -> Result<(Arc<OwnedFd>, Option<Reader>, LastReader)> {
        Ok(match link {
            Link::Null => (null()?.into(), None, LastReader::Permanent),
            Link::Stream(Writer { stream, only_appends: true }) => {
                let file = Output::fd(stream.hand_over()?).doing("cannot start a relay")?;
                let relay =
                    Relay::start(WorkerOutput::new(file, false)).doing("cannot start a relay")?;
                (self.attach(&relay.into())?, None, LastReader::Permanent)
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
                let (ours, theirs) = self.pipe()?;
                let reader = Reader::pipe(ours, format!("a child's {name}"))?;
                let (pipe, reached_end) =
                    (Arc::downgrade(&reader.stream.endpoint), reader.reached_end.clone());
                (theirs.into(), Some(reader), LastReader::Guest { pipe, reached_end })
            }
            Link::Inherit => {
                // A relay queues its last bytes without waiting, so earlier ones must be out first.
                let _ = inherited.delivered().await;
                let relay = parent.relay_to(inherited)?;
                (self.attach(&relay)?, None, LastReader::GuestOutput(inherited.clone()))
            }
        })
    }

    fn attach(&mut self, relay: &Arc<Relay>) -> Result<Arc<OwnedFd>> {
        self.relays.push(relay.clone());
        Ok(relay.open_for_child().doing("cannot open a relay")?.into())
    }

    fn pipe(&mut self) -> Result<(OwnedFd, OwnedFd)> {
        let (read_end, write_end, unshared) = unshared::pipe().doing("cannot make a pipe")?;
        self.pipes.push(unshared);
        Ok((read_end.into(), write_end.into()))
    }
}

pub(crate) fn null() -> Result<OwnedFd> {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map(Into::into)
        .doing("cannot open /dev/null")
}
