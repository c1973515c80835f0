//! `lockgate serve`, and handlers in an application's own server.

mod failures;
mod library;
mod limits;
mod proving;
mod requests;
mod toolchains;

use lockgate_tests::Dir;
use lockgate_tests::serving::Server;

/// The test handlers of WASI 0.2 and 0.3, which perform the steps in a request's path.
const HANDLERS: [&str; 2] = ["handler", "handler_p3"];
/// A step that outlasts any test.
const FOR_EVER: &str = "sleep:900000";

/// On a busy machine the defaults could end a request that a test has not made slow.
fn patient_server(dir: &Dir, line: &str) -> Server {
    Server::start(dir, &format!("--timeout 10m --client-timeout 10m {line}"))
}

/// Runs `test` against each handler, in a new folder that it may read and write.
fn for_each_handler(flags: &str, test: impl Fn(&Server, &Dir)) {
    for handler in HANDLERS {
        let dir = Dir::new();
        test(&patient_server(&dir, &format!("--allow-write . {flags} @{handler}")), &dir);
    }
}
