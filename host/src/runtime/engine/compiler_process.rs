//! Both sides of a compiler's process, which performs one task and exits.
//!
//! The host starts `lockgate compiler-process REQUEST`, with one socket as its stdin and stdout. It
//! sends the file. The answer is a line of JSON that has an error or a length, and then that many bytes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::cache::compatibility_hash;
use super::compiler::{Compilation, CompilerThreads, Task, TaskError};
use super::load_error::LoadError;
use super::{DEFAULT_COMPILE_MEMORY, EngineSettings, Runtime};
use crate::base::text;
use crate::base::unshared;

const SUBCOMMAND: &str = "compiler-process";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How Rust's standard library starts its last words when an allocation fails.
const ALLOCATION_FAILED: &str = "memory allocation of ";
const MAX_LAST_WORDS: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Request {
    version: String,
    engine: EngineSettings,
    engine_hash: u64,
    host: u32,
    max_memory: u64,
    task: Task,
    file_size: usize,
}

type Header = Result<usize, TaskError>;

pub(super) fn perform(
    compilation: &Compilation<'_>,
    program: &Path,
    task: Task,
    wasm: &[u8],
) -> Result<Vec<u8>, LoadError> {
    let settings = compilation.runtime.settings();
    let inherited =
        [Resource::Data, Resource::As].into_iter().filter_map(|it| getrlimit(it).current);
    let max_memory =
        inherited.fold(settings.max_compile_memory.unwrap_or(DEFAULT_COMPILE_MEMORY), u64::min);
    let request = Request {
        version: VERSION.into(),
        engine: settings.engine_settings(),
        engine_hash: compatibility_hash(compilation.runtime.engine()),
        host: std::process::id(),
        max_memory,
        task,
        file_size: wasm.len(),
    };
    let mut process = CompilerProcess::start(program, &request).map_err(|error| {
        let program = text::path(program);
        LoadError::Engine(format!("cannot start a process to compile in, from {program}: {error}"))
    })?;

    // A broken connection means that the process has ended, and its answer or its last words say why.
    let mut unsent = wasm;
    compilation.wait(|patience| process.send_some(&mut unsent, patience))?;
    let mut answer = Vec::new();
    if let Err(error) = compilation.wait(|patience| process.receive_some(&mut answer, patience))?
        && error.kind() == io::ErrorKind::OutOfMemory
    {
        return Err(LoadError::CompileMemory(max_memory));
    }

    let header_size = memchr::memchr(b'\n', &answer).map_or(0, |end| end + 1);
    match serde_json::from_slice::<Header>(&answer[..header_size]) {
        Ok(Ok(size)) if size == answer.len() - header_size => {
            answer.drain(..header_size);
            Ok(answer)
        }
        Ok(Err(TaskError::OutOfMemory)) => Err(LoadError::CompileMemory(max_memory)),
        Ok(Err(error)) => Err(error.into()),
        _ => Err(process.cause_of_death(program, max_memory)),
    }
}

/// Dropping it kills the process.
struct CompilerProcess {
    child: Child,
    socket: UnixStream,
    stderr: UnixStream,
}

impl CompilerProcess {
    fn start(program: &Path, request: &Request) -> io::Result<Self> {
        // A fork that kept the compiler's end would hide its exit.
        let (socket, its_socket, _unshared) = unshared::socket_pair()?;
        let (stderr, its_stderr) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        stderr.set_nonblocking(true)?;
        let child = Command::new(program)
            .arg0("lockgate")
            .args([SUBCOMMAND, &serde_json::to_string(request)?])
            .env_remove("RUST_BACKTRACE")
            // The host decides what Ctrl-C means.
            .process_group(0)
            .stdin(OwnedFd::from(its_socket.try_clone()?))
            .stdout(OwnedFd::from(its_socket))
            .stderr(OwnedFd::from(its_stderr))
            .spawn()?;
        Ok(Self { child, socket, stderr })
    }

    fn wait_for(&self, events: PollFlags, patience: Duration) {
        // After an early return, the caller only finds that it would block.
        let timeout = Timespec::try_from(patience).ok();
        let _ = poll(&mut [PollFd::new(&self.socket, events)], timeout.as_ref());
    }

    /// None while there is more to send.
    fn send_some(&self, unsent: &mut &[u8], patience: Duration) -> Option<()> {
        self.wait_for(PollFlags::OUT, patience);
        match send(&self.socket, unsent, SendFlags::NOSIGNAL) {
            Ok(count) => *unsent = &unsent[count..],
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return Some(()),
        }
        unsent.is_empty().then_some(())
    }

    /// None while there may be more to receive.
    fn receive_some(&self, answer: &mut Vec<u8>, patience: Duration) -> Option<io::Result<usize>> {
        self.wait_for(PollFlags::IN, patience);
        match (&self.socket).read_to_end(answer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            ended => Some(ended),
        }
    }

    /// Returns the signal that ended the process. That is unknown if the embedder reaps all children.
    fn end(&mut self) -> Option<i32> {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
        }
        self.child.wait().ok()?.signal()
    }

    fn cause_of_death(&mut self, program: &Path, max_memory: u64) -> LoadError {
        let signal = self.end();
        let mut last_words = Vec::new();
        let _ = (&self.stderr).take(MAX_LAST_WORDS).read_to_end(&mut last_words);
        let last_words = String::from_utf8_lossy(&last_words);
        if last_words.contains(ALLOCATION_FAILED) {
            return LoadError::CompileMemory(max_memory);
        }
        let said = Vec::from_iter(last_words.lines().filter(|line| !line.is_empty()).take(2));
        let said = text::escaped(&said.join(" "));
        LoadError::Engine(match signal {
            Some(signal) if signal == Signal::KILL.as_raw() => {
                "the compiler was killed, perhaps because the machine ran out of memory".into()
            }
            Some(signal) => format!("the compiler crashed with signal {signal}. {said}"),
            None => format!(
                "{} gave no answer, so it may not be version {VERSION} of the `lockgate` command. {said}",
                text::path(program)
            ),
        })
    }
}

impl Drop for CompilerProcess {
    fn drop(&mut self) {
        self.end();
    }
}

impl Runtime {
    /// If this process was started as a compiler's process, does its task. The command calls it first.
    #[doc(hidden)]
    pub fn serve_as_compiler() -> Option<io::Result<()>> {
        let mut args = std::env::args_os().skip(1);
        (args.next()? == SUBCOMMAND).then(|| {
            let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            let request =
                serde_json::from_slice(args.next().unwrap_or_default().as_encoded_bytes());
            let result = match request {
                Ok(request) => answer(&request, &mut socket)?,
                Err(_) => Err(TaskError::OtherVersion),
            };
            let header = serde_json::to_string(&result.as_ref().map(Vec::len))? + "\n";
            socket.write_all(header.as_bytes())?;
            socket.write_all(&result.unwrap_or_default())
        })
    }
}

fn answer(request: &Request, socket: &mut File) -> io::Result<Result<Vec<u8>, TaskError>> {
    // The signal comes when the starting thread ends, and that thread waits for this process.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if Pid::as_raw(process::getppid()) as u32 != request.host {
        return Err(io::Error::other("the process that asked for this is not its parent"));
    }
    let engine = request.engine.engine().map_err(io::Error::other)?;
    if request.version != VERSION || request.engine_hash != compatibility_hash(&engine) {
        return Ok(Err(TaskError::OtherVersion));
    }
    // Where the machine has less memory than the limit, the kernel should pick this process to kill.
    // A container may forbid the setting, and the kernel then still picks the largest.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let threads = match CompilerThreads::start() {
        Ok(threads) => threads,
        Err(error) => return Ok(Err(error)),
    };
    for (resource, limit) in [(Resource::Core, 0), (Resource::Data, request.max_memory.max(1))] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let mut wasm = vec![0; request.file_size];
    socket.read_exact(&mut wasm)?;
    Ok(threads.pool.install(|| request.task.run(&engine, &wasm)))
}
