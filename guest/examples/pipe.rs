//! `pipe PROG ARG... ['|' PROG ARG...]` or `pipe -c LINE`: streams stdin through a pipeline to stdout.

use lockgate_guest::process::Command;
use lockgate_guest::{Error, ErrorKind, Result};

const USAGE: &str = "usage: pipe PROG ARG... ['|' PROG ARG...], or pipe -c LINE";

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut command = parse(&args).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, USAGE))?;
    // The error of a failed pipeline names each stage and its status.
    command.status().map(drop)
}

fn parse(args: &[String]) -> Option<Command> {
    if args.first()? == "-c" {
        return (args.len() == 2).then(|| Command::shell(&args[1]));
    }
    let mut stages = args.split(|arg| arg == "|").map(<[String]>::split_first);
    let (program, args) = stages.next()??;
    let mut command = Command::new(program);
    command.args(args);
    for stage in stages {
        let (program, args) = stage?;
        command.pipe(program).args(args);
    }
    Some(command)
}
