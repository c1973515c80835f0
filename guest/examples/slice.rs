//! `slice URI OFFSET SIZE [--align N] [--map]`: writes that range of a file to stdout.

use std::io::Write;

use lockgate_guest::{Error, ErrorKind, Loader, Result, Stdout};

const USAGE: &str = "usage: slice URI OFFSET SIZE [--align N] [--map]";
/// So that memory stays the same for a range of any size.
const WINDOW: u64 = 16 << 20;

struct Options {
    uri: String,
    offset: u64,
    size: u64,
    align: usize,
    map: bool,
}

fn main() -> Result<()> {
    let Options { uri, offset, size, align, map } =
        parse().ok_or_else(|| Error::new(ErrorKind::InvalidArgument, USAGE))?;
    let file = Loader::open(&uri, align)?;
    let Some(end) = offset.checked_add(size).filter(|&end| end <= file.size()) else {
        let message = format!("{size} bytes at {offset} end past the file's {}", file.size());
        return Err(Error::new(ErrorKind::OutOfRange, message));
    };
    let mut stdout = Stdout::lock();
    for start in (offset..end).step_by(WINDOW as usize) {
        let length = (end - start).min(WINDOW) as usize;
        let bytes = if map { file.map(start, length) } else { file.load(start, length) }?;
        stdout.write_all(&bytes)?;
    }
    Ok(stdout.flush()?)
}

fn parse() -> Option<Options> {
    let (mut args, mut operands) = (std::env::args().skip(1), Vec::new());
    let (mut align, mut map) = (1, false);
    while let Some(arg) = args.next() {
        match &*arg {
            "--align" => align = args.next()?.parse().ok()?,
            "--map" => map = true,
            _ => operands.push(arg),
        }
    }
    let [uri, offset, size]: [String; 3] = operands.try_into().ok()?;
    Some(Options { uri, offset: offset.parse().ok()?, size: size.parse().ok()?, align, map })
}
