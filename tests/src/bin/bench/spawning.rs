use std::io::Read;
use std::process::{Command, Stdio};

use lockgate::{Policy, RunRule, Sandbox};

use crate::inputs::{DATA_BYTES, Inputs};
use crate::measure::{Finding, Sample, compare, timed};
use crate::native;

const SPAWNS: u32 = 200;

fn microseconds_each(seconds: f64) -> f64 {
    seconds * 1e6 / f64::from(SPAWNS)
}

/// `Command::new("true").status()`, in a guest that has first touched this many GiB.
fn confined(gibibytes: u32) -> impl Fn() -> Sample {
    let grants = Policy::builder().run(RunRule::new("/usr/bin/true").name("true"));
    timed(grants, 1, &["spawn", &SPAWNS.to_string(), &gibibytes.to_string()])
}

fn repeat(spawn: impl Fn() -> bool) -> Sample {
    Sample::of(|| (0..SPAWNS).filter(|_| spawn()).count() as u64)
}

pub fn spawn_vs_posix(_: &Inputs) -> Finding {
    compare(91, confined(0), || repeat(native::posix_spawn_true)).finding("µs", microseconds_each)
}

pub fn spawn_big_guest(_: &Inputs) -> Finding {
    compare(11, confined(2), confined(0)).finding("µs", microseconds_each)
}

pub fn sandbox_vs_guest(_: &Inputs) -> Finding {
    let sandbox = Sandbox::new(&Policy::builder().build().unwrap()).unwrap();
    let run = || sandbox.command("/usr/bin/true").status().unwrap().success();
    assert!(run());
    compare(41, || repeat(run), confined(0)).finding("µs", microseconds_each)
}

pub fn spawn_vs_bwrap(inputs: &Inputs) -> Finding {
    against_bwrap(inputs, "run --timeout 10m --allow-run /usr/bin/true @pipe /usr/bin/true")
}

pub fn exec_vs_bwrap(inputs: &Inputs) -> Finding {
    against_bwrap(inputs, "exec --timeout 10m /usr/bin/true")
}

/// Whole processes, so that each side pays for setting up its sandbox.
fn against_bwrap(inputs: &Inputs, ours: &str) -> Finding {
    let whole = |mut command: Command| {
        Sample::of(|| command.status().expect("this benchmark needs bubblewrap").success().into())
    };
    let bwrap = || {
        let mut command = Command::new("bwrap");
        command.args(["--unshare-all", "--ro-bind", "/", "/", "/usr/bin/true"]);
        whole(command)
    };
    compare(101, || whole(inputs.dir.command(ours)), bwrap).finding("ms", |seconds| seconds * 1e3)
}

/// Both sides read 64 KiB at a time from a pipe of the default size.
pub fn pipe_vs_native(inputs: &Inputs) -> Finding {
    let data = inputs.data();
    let native = || {
        let mut buffer = vec![1; 64 << 10];
        Sample::of(|| {
            let mut cat = Command::new("cat").arg(&data).stdout(Stdio::piped()).spawn().unwrap();
            let (mut output, mut total) = (cat.stdout.take().unwrap(), 0);
            while let count @ 1.. = output.read(&mut buffer).unwrap() {
                total += count as u64;
            }
            assert!(cat.wait().unwrap().success());
            total
        })
    };
    let ours = timed(Policy::builder().read(&data).run(RunRule::new("cat")), 1, &["pipe", &data]);
    compare(15, ours, native).finding("GB/s", |seconds| DATA_BYTES as f64 / seconds / 1e9)
}
