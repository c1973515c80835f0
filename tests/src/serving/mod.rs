//! A server that a test has started, and clients for it.

mod client;
mod mixture;

pub use client::{Answer, Client};
pub use mixture::{Footprint, Mixture};

use crate::{Dir, Running, eventually};

pub struct Server {
    pub process: Running,
    pub address: String,
}

impl Server {
    /// `lockgate serve` on a free port, with the rest of its command line.
    #[track_caller]
    pub fn start(dir: &Dir, line: &str) -> Self {
        Self::of(dir.start(&format!("serve --listen 127.0.0.1:0 {line}")))
    }

    /// Waits for `process` to say where it listens.
    #[track_caller]
    pub fn of(process: Running) -> Self {
        let mut address = None;
        eventually("the server listens", || {
            let has_exited = process.has_exited();
            let said = process.stderr();
            let rest = said.split_once("listening on http://").and_then(|it| it.1.split_once('\n'));
            address = rest.map(|(address, _)| address.to_owned());
            assert!(!has_exited, "the server has exited: {said}");
            address.is_some()
        });
        Self { process, address: address.unwrap() }
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.address)
    }

    /// Sends a request on a new connection, and leaves the response to the caller.
    pub fn ask(&self, path: &str) -> Client {
        let mut client = self.connect();
        client.ask(path);
        client
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask(path).answer()
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        eventually(&format!("the server says {text:?}"), || self.process.stderr().contains(text));
    }
}
