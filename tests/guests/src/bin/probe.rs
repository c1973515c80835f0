//! Tries the operations that its arguments spell out, separated by `then`, until one fails.

use std::io::{self, Read, Write};

use lockgate_guest::process::Command;
use lockgate_guest::sync::Counter;
use lockgate_guest::{Loader, Reader, Result, Writer, cpu};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    args.split(|&arg| arg == "then").try_for_each(perform)?;
    Ok(io::stdout().flush()?)
}

fn perform(operation: &[&str]) -> Result<()> {
    match *operation {
        ["load", uri] => print(Loader::open(uri, 1)?.into_cursor())?,
        ["read", uri] => print(Reader::open(uri)?)?,
        ["write", uri, text] => Writer::create(uri)?.write_all(text.as_bytes())?,
        ["append", uri, text] => Writer::append(uri)?.write_all(text.as_bytes())?,
        ["cpu-info"] => println!("{}", cpu::Machine::open()?.parallelism()),
        ["count", name] => println!("{}", Counter::open(name)?.add(1)),
        ["pause"] => lockgate_test_guests::pause(),
        ["shell", line] => drop(Command::shell(line).status()?),
        ["run", ref words @ ..] => drop(command(words).status()?),
        ["filter", from, to, ref words @ ..] => {
            command(words).stdin(Reader::open(from)?).stdout(Writer::create(to)?).status()?;
        }
        ["try", ref operation @ ..] => {
            perform(operation).unwrap_or_else(|error| println!("{error}"))
        }
        ["repeat", times, ref operation @ ..] => {
            (0..times.parse().unwrap()).try_for_each(|_: u32| perform(operation))?
        }
        _ => panic!("there is no operation {operation:?}"),
    }
    Ok(())
}

fn print(mut source: impl Read) -> io::Result<()> {
    io::copy(&mut source, &mut io::stdout()).map(drop)
}

fn command(words: &[&str]) -> Command {
    let mut built;
    match *words {
        ["--env", name, value, ref rest @ ..] => {
            built = command(rest);
            built.env(name, value)
        }
        ["--dir", dir, ref rest @ ..] => {
            built = command(rest);
            built.current_dir(dir)
        }
        _ => {
            built = Command::new(words[0]);
            built.args(&words[1..])
        }
    };
    built
}
