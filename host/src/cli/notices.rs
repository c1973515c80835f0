//! What the host itself says on stderr during a run.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use lockgate::Output;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A guest chooses how many distinct things it is denied, but may not flood the terminal with them.
const MAX_DISTINCT: usize = 100;

static NODE: OnceLock<u32> = OnceLock::new();

/// Starts every later message with this node's index, for a job whose nodes share one terminal.
pub fn name_node(index: u32) {
    let _ = NODE.set(index);
}

/// Shares the guests' stderr, so that lines stay whole and a full stream cannot block the host.
#[derive(Clone)]
pub struct Notices(pub Output);

impl Notices {
    pub fn say(&self, message: impl Display) {
        let node = NODE.get().map(|index| format!("node {index}: ")).unwrap_or_default();
        let _ = self.0.clone().write_all(format!("lockgate: {node}{message}\n").as_bytes());
    }

    pub fn show_library_log(&self, verbose: bool) {
        let notices = self.clone();
        let level = if verbose { Level::DEBUG } else { Level::INFO };
        let lines = tracing_subscriber::fmt::layer()
            .without_time()
            .with_level(false)
            .with_target(false)
            .with_writer(move || notices.clone());
        tracing_subscriber::registry()
            .with(Targets::new().with_target("lockgate", level))
            .with(lines)
            .init();
    }
}

/// Each write is one line of the log.
impl Write for Notices {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.say(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Says each distinct thing once.
pub struct Once {
    notices: Notices,
    said: Mutex<HashSet<String>>,
}

impl Once {
    pub fn new(notices: &Notices) -> Self {
        Self { notices: notices.clone(), said: Mutex::default() }
    }

    pub fn say(&self, message: String) {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        if said.len() > MAX_DISTINCT || !said.insert(message.clone()) {
            return;
        }
        if said.len() > MAX_DISTINCT {
            self.notices.say("further denials are not shown: --audit records them all");
        } else {
            self.notices.say(message);
        }
    }
}
