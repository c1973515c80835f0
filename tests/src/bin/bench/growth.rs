//! Ten times the job. Each ratio is ten over the larger growth, of time or of memory, so 1 is linear.

use std::time::{Duration, Instant};
use std::{fs, thread};

use lockgate::{Machine, Policy, Run};
use lockgate_tests::processes::kilobytes;
use lockgate_tests::{Dir, guest};

use crate::inputs::{Inputs, TEXT_BYTES};
use crate::measure::{Finding, median, with_deadline};

const ROUNDS: usize = 5;

/// Milliseconds and MiB.
type Cost = [f64; 2];

/// The medians for a job and for one ten times its size.
fn costs<J: Copy>(jobs: [J; 2], measure: impl Fn(J) -> Cost) -> [Cost; 2] {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| jobs.map(&measure)));
    [0, 1]
        .map(|job| [0, 1].map(|what| median(rounds.iter().map(|round| round[job][what]).collect())))
}

fn finding(what: &str, [[time, memory], [more_time, more_memory]]: [Cost; 2]) -> Finding {
    let detail =
        format!("{what}: {time:.1} to {more_time:.1} ms, {memory:.1} to {more_memory:.1} MiB");
    Finding { ratio: 10.0 / (more_time / time).max(more_memory / memory), detail }
}

/// The whole process, and the peak of its resident memory.
fn wordfreq(inputs: &Inputs, workers: u32, text: &str) -> Cost {
    let started = Instant::now();
    let host = inputs.dir.start(&format!("run -w {workers} --allow-read . @wordfreq {text}"));
    let status = format!("/proc/{}/status", host.id());
    let mut peak = 0.0;
    while let Some((_, line)) = fs::read_to_string(&status).unwrap().split_once("VmHWM:") {
        peak = line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0;
        thread::sleep(Duration::from_millis(2));
    }
    let elapsed = started.elapsed();
    assert_eq!(host.finish().ok().lines().count(), 20);
    [elapsed.as_secs_f64() * 1e3, peak]
}

pub fn tenfold_input(inputs: &Inputs) -> Finding {
    let texts = [TEXT_BYTES / 10, TEXT_BYTES].map(|bytes| inputs.text(bytes));
    finding("wordfreq, 30 to 300 MiB", costs(texts.each_ref(), |text| wordfreq(inputs, 2, text)))
}

pub fn tenfold_workers(inputs: &Inputs) -> Finding {
    let text = inputs.text(TEXT_BYTES);
    finding("wordfreq, 2 to 20 workers", costs([2, 20], |workers| wordfreq(inputs, workers, &text)))
}

/// Until all have started and met, and what they then hold.
pub fn tenfold_idle_workers(_: &Inputs) -> Finding {
    let (guest, policy) = (guest("timed"), with_deadline(Policy::builder()));
    let resident = || kilobytes("/proc/self/status", "RssAnon") as f64 / 1024.0;
    let costs = costs([100, 1000], |workers| {
        #[expect(unsafe_code)]
        // SAFETY: it has no preconditions. Memory that earlier runs freed would hide this one's.
        unsafe {
            nix::libc::malloc_trim(0)
        };
        let (before, started) = (resident(), Instant::now());
        let run = Run::new(&guest, &policy).workers(workers).args(["idle"]);
        let step = run.native().barrier("host", workers + 1).unwrap();
        let running = thread::spawn(|| run.run().unwrap());
        step.wait(None).unwrap();
        let cost = [started.elapsed().as_secs_f64() * 1e3, resident() - before];
        step.wait(None).unwrap();
        assert!(running.join().unwrap().success());
        cost
    });
    let [time, memory] = costs[1];
    finding(&format!("each {time:.0} µs and {:.0} KiB; 100 to 1000", memory * 1.024), costs)
}

pub fn tenfold_cpus(_: &Inputs) -> Finding {
    let trees = [100, 1024].map(|count| (count, cpu_tree(count)));
    let [[time, _], [more_time, _]] = costs(trees.each_ref(), |(count, tree)| {
        let started = Instant::now();
        assert_eq!(Machine::from_sysroot(tree.path("")).physical_cores(), Some(count / 2));
        [started.elapsed().as_secs_f64() * 1e3, 0.0]
    });
    let detail = format!("reading 100 to 1024 CPUs: {time:.1} to {more_time:.1} ms");
    Finding { ratio: 10.24 * time / more_time, detail }
}

fn cpu_tree(count: u32) -> Dir {
    let (dir, all) = (Dir::new(), format!("0-{}", count - 1));
    let clause =
        |id: u32| format!("processor\t: {id}\nmodel name\t: Example\nflags\t: fpu lm sse2\n\n");
    dir.file("proc/cpuinfo", (0..count).map(clause).collect::<String>());
    dir.file("sys/devices/system/cpu/online", &all);
    for id in 0..count {
        let (cpu, core) =
            (format!("sys/devices/system/cpu/cpu{id}"), format!("{}-{}", id & !1, id | 1));
        dir.file(&format!("{cpu}/topology/thread_siblings_list"), &core);
        for (level, sharers) in [("2", &core), ("3", &all)] {
            for (name, text) in [
                ("level", level),
                ("type", "Unified"),
                ("size", "1024K"),
                ("shared_cpu_list", sharers),
            ] {
                dir.file(&format!("{cpu}/cache/index{level}/{name}"), text);
            }
        }
    }
    dir
}
