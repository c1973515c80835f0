//! The test handlers take a request's path as a list of steps, such as `/sleep:10/begin/say:hi/trap`.
//! These are the steps that do not depend on the version of WASI.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, hint, thread};

use lockgate_guest::process::Command;
use lockgate_guest::sync::Channel;

const MIB: usize = 1 << 20;

/// Each step's name and argument.
pub fn parse(path_with_query: &str) -> Vec<(String, String)> {
    let steps = path_with_query.split('?').next().unwrap().split('/').filter(|it| !it.is_empty());
    let split = steps.map(|step| step.split_once(':').unwrap_or((step, "")));
    split.map(|(name, argument)| (name.into(), argument.into())).collect()
}

/// Returns what the step adds to the response.
pub fn perform(name: &str, argument: &str) -> Vec<u8> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let number = || argument.parse::<usize>().unwrap();
    let run = |command: &mut Command| command.output().map_or("failed".into(), |it| it.stdout);
    match name {
        "say" => return argument.into(),
        "count" => return (COUNT.fetch_add(1, Relaxed) + 1).to_string().into(),
        "read" => return fs::read(argument).unwrap_or("denied".into()),
        "cat" => return run(Command::new("cat").arg(argument)),
        "script" => return run(Command::new("sh").arg(argument)),
        "trap" => panic!("as asked"),
        "spin" => loop {
            hint::spin_loop();
        },
        "sleep" => thread::sleep(Duration::from_millis(number() as u64)),
        "write" => fs::write(argument, "written").unwrap(),
        "await" => {
            while fs::metadata(argument).is_err() {
                thread::sleep(Duration::from_millis(5));
            }
        }
        "print" => print_unbuffered(argument),
        "line" => print_unbuffered("\n"),
        "child" => std::mem::forget(Command::new("sleep").arg(argument).spawn().unwrap()),
        "hold" => std::mem::forget(hint::black_box(Vec::<u8>::with_capacity(number() * MIB))),
        "queue" => {
            let channel = Channel::open("queue", 1024, 1).unwrap();
            let message = vec![0; MIB];
            let sent = (0..number()).take_while(|_| channel.send(&message).is_ok()).count();
            return sent.to_string().into();
        }
        _ => panic!("there is no step {name}"),
    }
    Vec::new()
}

fn print_unbuffered(text: &str) {
    wasip2::cli::stdout::get_stdout().blocking_write_and_flush(text.as_bytes()).unwrap();
}
