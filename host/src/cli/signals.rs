//! Ctrl-C and SIGTERM, and the other settings that belong to a whole process.

use std::sync::{Arc, OnceLock};
use std::{io, process, thread};

use lockgate::CancelToken;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

/// Turns the first signal into a cancellation. One that comes before the run, or a second, exits.
#[derive(Clone, Default)]
pub struct Interrupts(Arc<State>);

#[derive(Default)]
struct State {
    run: OnceLock<CancelToken>,
    exit_code: OnceLock<u8>,
}

impl Interrupts {
    /// Call it before any other thread starts, so that they all block these signals.
    pub fn watch() -> io::Result<Self> {
        let signals = Signal::SIGINT | Signal::SIGTERM;
        signals.thread_block()?;
        let interrupts = Self::default();
        let state = interrupts.0.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            while let Ok(signal) = signals.wait() {
                let code = 128 + signal as u8;
                match (state.exit_code.set(code), state.run.get()) {
                    (Ok(()), Some(run)) => run.cancel(),
                    _ => process::exit(code.into()),
                }
            }
        })?;
        Ok(interrupts)
    }

    pub fn token_for_run(&self) -> &CancelToken {
        self.0.run.get_or_init(CancelToken::new)
    }

    pub fn exit_code(&self) -> Option<u8> {
        self.0.exit_code.get().copied()
    }
}

/// Undoes what a parent may have left in the way of a run.
pub fn prepare_process() -> nix::Result<()> {
    // Many workers need more than the usual 1024 descriptors.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    // A write past RLIMIT_FSIZE should fail, not kill the host.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    #[expect(unsafe_code)]
    // SAFETY: no handler is installed. While SIGCHLD is ignored, children's statuses are lost.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map(drop)
}
