use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use lockgate_guest::process::{Command, ExitStatus, Stdio, retry};
use lockgate_guest::{Error, ErrorKind, Reader, Result, Writer};
use lockgate_test_guests::{arg, assert_fails, assert_pattern, byte_at, pause, scenarios, spin};
use wasip2::io::poll::poll;

scenarios!(
    duplex,
    statuses,
    arguments,
    half_start,
    timeouts,
    descendants,
    stderr_modes,
    capture,
    retries,
    signals,
    readiness,
    large_write,
    child_limit,
    exhausted_wait,
);

const BRIEF: Duration = Duration::from_millis(50);

fn duplex() -> Result<()> {
    const TOTAL: u64 = 64 << 20;
    pause();
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut from_cat = cat.stdout.take().unwrap();
    let (mut sent, mut received, mut buffer) = (0, 0, vec![0; 1 << 16]);
    while received < TOTAL {
        let mut events = vec![from_cat.subscribe()];
        events.extend(cat.stdin.as_ref().map(Writer::subscribe));
        let ready = poll(&Vec::from_iter(&events));
        if ready.contains(&1) {
            let bytes: Vec<u8> = (sent..TOTAL.min(sent + 50_000)).map(byte_at).collect();
            sent += cat.stdin.as_mut().unwrap().write(&bytes)? as u64;
            cat.stdin.take_if(|_| sent == TOTAL);
        }
        if ready.contains(&0) {
            let count = from_cat.read(&mut buffer)?;
            assert!(count > 0);
            assert_pattern(&buffer[..count], received);
            received += count as u64;
        }
    }
    assert_eq!(from_cat.read(&mut buffer)?, 0);
    cat.wait()?;
    pause();
    Ok(())
}

fn statuses() -> Result<()> {
    use ExitStatus::{Code, Signal};
    let error = Command::new("false").pipe("cat").output().unwrap_err();
    assert_eq!(error.status().unwrap().stages(), [Code(1), Code(0)]);

    let head = Command::new("yes").pipe("head").arg("-n1").output()?;
    assert_eq!((head.status.stages(), &head.stdout[..]), (&[Signal(13), Code(0)][..], &b"y\n"[..]));

    let killed = Command::shell("printf 'half a li'; kill -9 $$").unchecked().output()?;
    assert_eq!(killed.stdout, b"half a li");
    assert_eq!((killed.status.success(), killed.status.stages()), (false, &[Signal(9)][..]));

    let mut yes = Command::new("yes").stdout(Stdio::piped()).spawn()?;
    yes.stdout.take().unwrap().read_exact(&mut [0; 2])?;
    assert_eq!(yes.wait()?.stages(), [Signal(13)], "the guest may leave early too");
    assert_fails!(Command::shell("kill -PIPE $$").output(), Failed);
    Ok(())
}

fn arguments() -> Result<()> {
    let args = ["", "a b", "line\nbreak", "$HOME", "*", "é", "'\""];
    let printed = Command::new("printf").arg("[%s]").args(args).output()?.stdout;
    assert_eq!(printed, args.map(|arg| format!("[{arg}]")).concat().as_bytes());
    assert_fails!(Command::new("printf").arg("a\0b").output(), InvalidArgument);
    assert_fails!(Command::new("printf").arg("x".repeat(300 << 10)).output(), LimitExceeded);
    Ok(())
}

fn half_start() -> Result<()> {
    pause();
    let started = Command::new("sleep").arg(arg::<String>(1)).pipe("./second").spawn();
    println!("{}", started.as_ref().map_or_else(Error::to_string, |_| "started".into()));
    pause();
    Ok(())
}

fn timeouts() -> Result<()> {
    for line in ["sleep 300", "exec >&- 2>&-; sleep 300", "sleep 300 & exit 0", "yes"] {
        assert_fails!(
            Command::shell(line).max_output(usize::MAX).timeout(BRIEF).output(),
            TimedOut
        );
    }
    assert_fails!(Command::shell("sleep 300").timeout(BRIEF).status(), TimedOut);
    Command::shell("true").timeout(Duration::from_secs(60)).output()?;

    let mut idle =
        Command::shell("sleep 300").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, mut output) = (idle.stdin.take().unwrap(), idle.stdout.take().unwrap());
    output.set_timeout(Some(BRIEF));
    assert_eq!(output.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::TimedOut);
    input.set_timeout(Some(BRIEF));
    assert_eq!(input.write_all(&[0; 1 << 22]).unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(idle.wait_timeout(BRIEF)?, None);
    Ok(())
}

/// A background job, a double fork, a new process group, and a new session.
fn descendants() -> Result<()> {
    let sleep = format!("sleep {}", arg::<String>(1));
    let line = format!("{sleep} & ({sleep} &); setsid {sleep} & set -m; {sleep} & wait");
    let shell = Command::shell(line).stdin(Stdio::null()).spawn()?;
    pause();
    match &*arg::<String>(2) {
        "drop" => drop(shell),
        "exhaust" => {
            let readers = Vec::from_iter(std::iter::from_fn(|| Reader::open("a").ok()));
            assert!(!readers.is_empty());
            drop(shell);
        }
        "trap" => std::process::abort(),
        _ => spin(),
    }
    pause();
    Ok(())
}

/// Waits for a child while the host has no descriptor to spare.
fn exhausted_wait() -> Result<()> {
    let mut child = Command::shell("read; exit 7").stdin(Stdio::piped()).unchecked().spawn()?;
    let _readers = Vec::from_iter(std::iter::from_fn(|| Reader::open(&arg::<String>(1)).ok()));
    assert_eq!(child.wait_timeout(BRIEF)?, None);
    assert_eq!(child.wait()?.stages(), [ExitStatus::Code(7)]);
    Ok(())
}

fn stderr_modes() -> Result<()> {
    let both = || Command::shell("echo out; echo err >&2");
    let apart = both().output()?;
    assert_eq!((&apart.stdout[..], &apart.stderr[..]), (&b"out\n"[..], &b"err\n"[..]));
    assert_eq!(both().stderr(Stdio::merged()).output()?.stdout, b"out\nerr\n");
    assert_eq!(both().stderr(Stdio::null()).output()?.stderr, b"");
    both().stderr(Writer::create("errors")?).stdout(Stdio::null()).status()?;
    assert_eq!(io::read_to_string(Reader::open("errors")?)?, "err\n");
    assert_fails!(both().stdout(Stdio::merged()).status(), InvalidArgument);
    both().status().map(drop)
}

fn capture() -> Result<()> {
    let bytes: Vec<u8> = (0..3 << 20).map(byte_at).collect();
    assert!(Command::new("cat").output_with_input(&bytes)?.stdout == bytes);
    assert!(Command::new("cat").max_output(bytes.len()).output_with_input(&bytes).is_ok());
    assert_fails!(
        Command::new("cat").max_output(bytes.len() - 1).output_with_input(&bytes),
        LimitExceeded
    );
    Command::shell("true").output_with_input(&bytes)?;
    let error =
        Command::shell("echo noise >&2; echo $'why\\e[0m' >&2; exit 3").output().unwrap_err();
    assert_eq!(error.to_string(), r"failed: bash (code 3): why\u{1b}[0m");
    Ok(())
}

fn retries() -> Result<()> {
    let third_time = || Command::shell("echo >> $TMPDIR/n; [ $(wc -l < $TMPDIR/n) = 3 ]").status();
    assert_fails!(retry(2, BRIEF, third_time), Failed);
    Command::shell("rm $TMPDIR/n").status()?;
    retry(3, BRIEF, third_time)?;
    let mut attempts = 0;
    let denied = retry(5, BRIEF, || {
        attempts += 1;
        Command::new("ungranted").status()
    });
    assert_fails!(denied, Denied);
    assert_eq!(attempts, 1);
    Ok(())
}

fn signals() -> Result<()> {
    let line = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.01; done 2>/dev/null";
    let mut child = Command::shell(line).stdout(Stdio::piped()).unchecked().spawn()?;
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new())?;
    assert_fails!(child.signal(0), InvalidArgument);
    child.signal(15)?;
    assert_eq!(child.wait()?.stages(), [ExitStatus::Code(7)]);
    child.kill()?;
    assert_eq!(child.wait()?.stages(), [ExitStatus::Code(7)]);
    Ok(())
}

fn readiness() -> Result<()> {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (has_output, has_ended) = (cat.stdout.as_ref().unwrap().subscribe(), cat.subscribe());
    assert!(!has_output.ready() && !has_ended.ready());
    cat.stdin.as_mut().unwrap().write_all(b"x")?;
    has_output.block();
    assert_eq!(cat.try_wait()?, None);
    cat.stdin = None;
    has_ended.block();
    assert!(cat.try_wait()?.is_some());
    drop(cat);
    assert!(has_output.ready() && has_ended.ready());
    Ok(())
}

/// More than Wasmtime lets one call pass.
fn large_write() -> Result<()> {
    let mut count = Command::new("wc").arg("-c").stdin(Stdio::piped()).spawn()?;
    count.stdin.as_mut().unwrap().write_all(&vec![0; 130 << 20])?;
    count.wait().map(drop)
}

fn child_limit() -> Result<()> {
    let start = || Command::new("cat").stdin(Stdio::piped()).spawn();
    let mut children = (0..arg::<u32>(1)).map(|_| start()).collect::<Result<Vec<_>>>()?;
    children.pop();
    start().map(drop)
}
