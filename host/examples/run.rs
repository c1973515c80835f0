//! Runs a component on four workers and captures its output: blocking, async, and cancelled.
//!
//!     cargo run --release --example run -- target/guests/wordfreq.wasm README.md

use std::time::Duration;
use std::{env, thread};

use lockgate::{CancelToken, Output, Policy, Run, Runtime};

fn main() -> anyhow::Result<()> {
    let [_, component, file] = &env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: run WORDFREQ.wasm FILE");
    };
    let guest = Runtime::new()?.load(component)?;
    let policy = Policy::builder().read(file).build()?;
    let stdout = Output::capture(1 << 20);
    let job = || Run::new(&guest, &policy).workers(4).args(["--top", "3"]).stdout(&stdout);

    let report = job().args([file]).run()?;
    print!("blocking: {:?}\n{}", report.workers, String::from_utf8(stdout.take())?);

    let executor = tokio::runtime::Builder::new_current_thread().build()?;
    let report = executor.block_on(job().args([file]).run_async())?;
    print!("async: {:?}\n{}", report.workers, String::from_utf8(stdout.take())?);

    let token = CancelToken::new();
    let long_job = job().args(vec![file; 100_000]).cancel_token(&token);
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(10));
        token.cancel();
    });
    println!("cancelled: {:?}", long_job.run()?.outcome);
    Ok(())
}
