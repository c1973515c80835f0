//! Two components under two policies: one holds a file, and one that holds nothing parses it. Native
//! code takes the results from a channel.
//!
//!     cargo run --release --example mixed_team -- target/guests Cargo.toml

use std::fs::File;
use std::{env, thread};

use lockgate::{Output, Policy, Run, Runtime};

fn main() -> anyhow::Result<()> {
    let [_, guests, file] = &env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: mixed_team GUESTS_DIR FILE");
    };
    let runtime = Runtime::new()?;
    let feeder = runtime.load(format!("{guests}/feeder.wasm"))?;
    let parser = runtime.load(format!("{guests}/parser.wasm"))?;
    let holds_the_file =
        Policy::builder().fd(3, File::open(file)?).team_names(["lines"]).build()?;
    let holds_nothing = Policy::builder().team_names(["lines", "keys"]).build()?;

    let run = Run::new(&feeder, &holds_the_file)
        .args(["fd:///3"])
        .and(&parser, &holds_nothing)
        .stderr(&Output::stderr()?);
    let keys = run.native().channel("keys", 64, 1)?;
    let running = thread::spawn(|| run.run());
    while let Some(key) = keys.receive(None)? {
        println!("{:?}", String::from_utf8_lossy(&key));
    }
    let report = running.join().expect("the run does not panic")?;
    anyhow::ensure!(report.success(), "the team {}", report.outcome);
    Ok(())
}
