//! Describes one program to start in a sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::child::Child;
use super::error::Error;
use super::state::State;
use super::stdio::{Stdio, Target};
use crate::wait;

type TerminalSetup = Box<dyn Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync>;

/// A program to start in a [`Sandbox`](super::Sandbox). It reads like [`std::process::Command`].
///
/// The methods that end in `_async` need a tokio runtime with I/O and time. Dropping one of their futures
/// kills the program.
pub struct Command {
    pub(super) sandbox: Arc<State>,
    pub(super) program: PathBuf,
    pub(super) args: Vec<OsString>,
    /// A name with no value is removed.
    pub(super) env: BTreeMap<OsString, Option<OsString>>,
    pub(super) dir: Option<PathBuf>,
    /// None leaves the choice to the method that starts it.
    pub(super) streams: [Option<Target>; 3],
    pub(super) terminal_setup: Option<TerminalSetup>,
    pub(super) timeout: Option<Duration>,
    pub(super) max_output: usize,
}

impl Command {
    pub(super) fn new(sandbox: Arc<State>, program: &OsStr) -> Self {
        let timeout = sandbox.parent.gate().policy().limits().timeout;
        let (args, env, dir, streams, terminal_setup) = Default::default();
        let program = program.into();
        Self {
            sandbox,
            program,
            args,
            env,
            dir,
            streams,
            terminal_setup,
            timeout,
            max_output: 16 << 20,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable, over those that the policy gives. This process's own are not passed on.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets several variables.
    pub fn envs(
        &mut self,
        all: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        self.env.extend(
            all.into_iter()
                .map(|(name, value)| (name.as_ref().into(), Some(value.as_ref().into()))),
        );
        self
    }

    /// Leaves out a variable that the program would get.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.as_ref().into(), None);
        self
    }

    /// Sets the working directory, which is by default the policy's. It grants nothing.
    pub fn current_dir(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.dir = Some(dir.as_ref().into());
        self
    }

    /// Sets stdin. It is inherited by default, but empty for [`output`](Self::output).
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = Some(stream.into().0);
        self
    }

    /// Sets stdout. It is inherited by default, but captured by [`output`](Self::output).
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = Some(stream.into().0);
        self
    }

    /// Sets stderr, likewise.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = Some(stream.into().0);
        self
    }

    /// Has `setup` set the size or the modes of a [`Stdio::terminal`], before the program starts.
    pub fn setup_terminal(
        &mut self,
        setup: impl Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.terminal_setup = Some(Box::new(setup));
        self
    }

    /// Kills the program and its descendants if it has not exited after this long, whether or not
    /// anybody waits for it. It replaces the policy's `timeout`.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets how many bytes of stdout and stderr together may be captured. The default is 16 MiB.
    pub fn max_output(&mut self, bytes: usize) -> &mut Self {
        self.max_output = bytes;
        self
    }

    /// Starts the program.
    pub fn spawn(&mut self) -> Result<Child, Error> {
        wait::block_on(self.spawn_async())
    }

    /// Runs the program, and waits for it to exit.
    pub fn status(&mut self) -> Result<ExitStatus, Error> {
        wait::block_on(self.status_async())
    }

    /// Runs the program, and collects its output until its streams close. So a descendant that is to
    /// run on must write somewhere else.
    pub fn output(&mut self) -> Result<Output, Error> {
        wait::block_on(self.output_async())
    }

    /// [`spawn`](Self::spawn), in a task.
    pub async fn spawn_async(&mut self) -> Result<Child, Error> {
        self.start([Target::Inherit, Target::Inherit, Target::Inherit]).await
    }

    /// [`status`](Self::status), in a task.
    pub async fn status_async(&mut self) -> Result<ExitStatus, Error> {
        self.spawn_async().await?.wait_async().await
    }

    /// [`output`](Self::output), in a task.
    pub async fn output_async(&mut self) -> Result<Output, Error> {
        self.start([Target::Null, Target::Piped, Target::Piped])
            .await?
            .wait_with_output_async()
            .await
    }
}

/// The values of variables are left out, since they may be secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program)
            .field("args", &self.args)
            .finish_non_exhaustive()
    }
}
