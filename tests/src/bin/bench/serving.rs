//! `lockgate serve`: its requests a second, and whether it grows.

use std::process::Command;

use lockgate_tests::serving::{Mixture, Server};
use lockgate_tests::{Dir, Running, guest_path, target_dir};

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare};

const CONNECTIONS: u64 = 16;
const REQUESTS: u64 = 4000;
const MIXED_REQUESTS: u64 = 100_000;
const WARM_UP: u64 = 10_000;

pub fn serve_vs_wasmtime(_: &Inputs) -> Finding {
    let dir = Dir::new();
    let ours = Server::start(&dir, "@hello_http");
    let mut stock = Command::new(target_dir().join("release/stock_server"));
    let stock = Server::of(Running::start(stock.arg(guest_path("hello_http"))));
    compare(21, || load(&ours), || load(&stock))
        .finding("requests a second", |seconds| REQUESTS as f64 / seconds)
}

/// One thread keeps a request open on every connection, so that it takes little from the server.
fn load(server: &Server) -> Sample {
    let mut clients = Vec::from_iter((0..CONNECTIONS).map(|_| server.connect()));
    Sample::of(|| {
        clients.iter_mut().for_each(|client| _ = client.ask("/"));
        for number in 0..REQUESTS {
            let client = &mut clients[(number % CONNECTIONS) as usize];
            assert_eq!(client.answer().ok(), "hello\n");
            if number + CONNECTIONS < REQUESTS {
                client.ask("/");
            }
        }
        REQUESTS
    })
}

/// The ratio is the server's memory after a warm-up, over its memory at the end.
pub fn serve_growth(_: &Inputs) -> Finding {
    let mixture = Mixture::start("handler");
    let descriptors = mixture.footprint().descriptors;
    let [before, after] = [(WARM_UP, 0), (MIXED_REQUESTS, 1)].map(|(count, seed)| {
        mixture.send(count, seed);
        mixture.footprint_within(descriptors)
    });
    let ratio = before.resident_bytes as f64 / after.resident_bytes as f64;
    Finding { ratio, detail: format!("{after:?} against {before:?}") }
}
