//! Checks a pipeline, wires its streams and starts its stages.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::fstat;
use nix::unistd::pipe2;

use super::State;
use super::pipeline::{LastReader, Pipeline, Stage};
use super::relay::Relay;
use super::shell::bash_arguments;
use super::stream::{Reader, Writer};
use crate::base::error::{Doing, Result, fail};
use crate::base::{fd, text};
use crate::confine::Jail;
use crate::gate::Gate;
use crate::policy::{CHILD_PATH, Permit, Policy, Request, Rule};
use crate::process::{Exec, Program, rlimits};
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
        let mut permits = Vec::with_capacity(requests.len());
        for request in &requests {
            permits.push(gate.launch(request).await?);
        }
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
            let exec = self.prepare(&policy, &request, permit, streams)?;
            let process = self.launcher.start(exec).await?;
            pipeline.stages.push(Stage::new(process, request, gate.auditor().clone()));
        }
        Ok(pipeline)
    }

    fn prepare(
        &mut self,
        policy: &Policy,
        request: &Request,
        permit: Permit,
        streams: [Arc<OwnedFd>; 3],
    ) -> Result<Exec> {
        let Some(launch) = request.launch() else {
            fail!(InvalidArgument, "{request} starts no program")
        };
        let rule = &permit.rule;
        let dir = permit.dir.transpose().doing("cannot enter the working directory")?;
        let jail = self.jail(policy, rule)?;

        let name = name_for_child(rule, dir.is_none().then_some(policy.cwd()));
        let arguments = match request {
            Request::Shell { line, .. } => &bash_arguments(line),
            _ => launch.args,
        };
        let argv = std::iter::once(name.as_os_str()).chain(arguments.iter().map(OsStr::new));

        let temp = jail.temp_dir.as_os_str();
        let mut variables: BTreeMap<&str, &OsStr> = [
            ("PATH", CHILD_PATH.as_ref()),
            ("LANG", "C.UTF-8".as_ref()),
            ("TMPDIR", temp),
            ("HOME", temp),
        ]
        .into();
        variables.extend(
            rule.env
                .iter()
                .chain(launch.env)
                .map(|(name, value)| (name.as_str(), OsStr::new(value))),
        );
        let env = variables
            .iter()
            .map(|(name, value)| c_string(&[name.as_bytes(), value.as_bytes()].join(&b'=')));

        Ok(Exec {
            label: text::word(&rule.name),
            program: checked_program(rule)?,
            argv: argv.map(|argument| c_string(argument.as_bytes())).collect::<Result<_>>()?,
            env: env.collect::<Result<_>>()?,
            dir,
            streams,
            rlimits: rlimits(policy.limits()),
            jail,
        })
    }

    fn jail(&mut self, policy: &Policy, rule: &Arc<Rule>) -> Result<Arc<Jail>> {
        if let Some((_, jail)) = self.jails.iter().find(|(known, _)| Arc::ptr_eq(known, rule)) {
            return Ok(jail.clone());
        }
        let jail = Arc::new(Jail::new(policy, rule, || self.launcher.temp_dir())?);
        self.jails.push((rule.clone(), jail.clone()));
        Ok(jail)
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

/// `argv[0]`: the program as typed, unless that would not lead the child back to it. A virtualenv's
/// Python finds its home this way. `cwd` is none if the child starts somewhere else.
fn name_for_child<'a>(rule: &'a Rule, cwd: Option<&Path>) -> &'a Path {
    let leads_back = |folder: &Path| folder.join(&rule.typed) == rule.absolute;
    let is_bare = !rule.typed.as_os_str().as_bytes().contains(&b'/');
    let found = if is_bare {
        env::split_paths(CHILD_PATH).any(|folder| leads_back(&folder))
    } else {
        cwd.is_some_and(|cwd| leads_back(cwd))
    };
    if found { &rule.typed } else { &rule.absolute }
}

/// The very file that the policy resolved.
fn checked_program(rule: &Rule) -> Result<Program> {
    let held = &rule.program.held;
    // A script is started by name, since its interpreter has to open it again.
    let intact = if rule.is_script {
        fd::pin(&rule.absolute).is_ok_and(|now| fd::same_file(now, held))
    } else {
        fstat(held).is_ok_and(|stat| stat.st_nlink > 0)
    };
    if !intact {
        fail!(
            NotFound,
            "{} has been removed or replaced since the policy was loaded",
            text::word(&rule.name)
        );
    }
    Ok(if rule.is_script {
        Program::Named(c_string(rule.absolute.as_os_str().as_bytes())?)
    } else {
        Program::Held(held.clone())
    })
}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).doing("cannot pass a NUL to a program")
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
