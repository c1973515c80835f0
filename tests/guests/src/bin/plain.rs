//! An ordinary WASI program, which knows nothing of Lockgate.

use std::io::{self, Read, Result, Write};
use std::{env, fs, hint, net, thread, time};

use lockgate_test_guests::{arg, scenarios};

scenarios!(
    hello, echo, cat, read, write, connect, exit, trap, spin, sleep, flood, hoard, hold_files,
    panic, ask, nap, compute
);

fn hello() -> Result<()> {
    writeln!(io::stdout(), "hello")
}

fn echo() -> Result<()> {
    println!("{:?}", Vec::from_iter(env::args().skip(2)));
    eprintln!("{:?}", Vec::from_iter(env::vars()));
    Ok(())
}

fn cat() -> Result<()> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    io::stdout().write_all(&bytes)?;
    io::stdout().flush()
}

fn read() -> Result<()> {
    write!(io::stdout(), "{}", fs::read_to_string(arg::<String>(1))?)
}

fn write() -> Result<()> {
    fs::write(arg::<String>(1), arg::<String>(2))
}

fn connect() -> Result<()> {
    net::TcpStream::connect(arg::<net::SocketAddr>(1)).map(drop)
}

fn exit() -> Result<()> {
    wasip2::cli::exit::exit_with_code(arg(1));
    Ok(())
}

#[inline(never)]
fn trap() -> Result<()> {
    hint::black_box(std::process::abort as fn() -> !)()
}

#[inline(never)]
fn panic() -> Result<()> {
    assert!(hint::black_box(false));
    Ok(())
}

fn ask() -> Result<()> {
    eprintln!("busy");
    io::stdin().read_line(&mut String::new()).map(drop)
}

fn nap() -> Result<()> {
    thread::sleep(time::Duration::from_millis(arg(1)));
    Ok(())
}

fn compute() -> Result<()> {
    (0..arg::<u64>(1) * 300_000).for_each(|step| _ = hint::black_box(step));
    Ok(())
}

fn spin() -> Result<()> {
    eprintln!("busy");
    lockgate_test_guests::spin()
}

fn sleep() -> Result<()> {
    eprintln!("busy");
    thread::sleep(time::Duration::from_secs(3600));
    Ok(())
}

fn flood() -> Result<()> {
    eprintln!("busy");
    loop {
        io::stdout().write_all(&[b'\n'; 1 << 16])?;
    }
}

fn hoard() -> Result<()> {
    hint::black_box(vec![1u8; arg::<usize>(1) << 20]);
    Ok(())
}

fn hold_files() -> Result<()> {
    let path: String = arg(1);
    (0..arg::<u32>(2)).map(|_| fs::File::open(&path)).collect::<Result<Vec<_>>>().map(drop)
}
