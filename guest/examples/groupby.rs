//! `groupby [--header] FILE...`: for lines of `KEY,NUMBER`, each key's count, minimum, median and
//! maximum.
//!
//! A median needs all of a key's rows in one place. So each worker reads a share of the files, and one
//! `all_to_all` takes every row to the worker that owns its key.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};

use hashbrown::HashMap;
use lockgate_guest::collective::Group;
use lockgate_guest::{Error, ErrorKind, Loader, Result, Stdout};

const USAGE: &str = "usage: groupby [--header] FILE...";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

fn main() -> Result<()> {
    let mut paths: Vec<String> = std::env::args().skip(1).collect();
    let has_header = paths.extract_if(.., |arg| arg == "--header").count() > 0;
    if paths.is_empty() || paths.iter().any(|path| path.starts_with("--")) {
        return Err(Error::new(ErrorKind::InvalidArgument, USAGE));
    }
    let group = Group::open("groupby")?;

    let mut outgoing = vec![Vec::new(); group.size() as usize];
    for path in &paths {
        read_share(path, has_header, &group, |key, number| {
            // Unlike a hash table's, this hash is the same in every worker.
            let owner = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
            let owner = owner % u64::from(group.size());
            push_record(&mut outgoing[owner as usize], key, &number.to_le_bytes());
        })?;
    }
    let incoming = group.all_to_all::<u8>(&outgoing)?;
    drop(outgoing);

    let mut groups: HashMap<&[u8], Vec<f64>> = HashMap::new();
    for (key, number) in records(incoming.items()) {
        groups.entry(key).or_default().push(bytemuck::pod_read_unaligned(number));
    }
    let mut summaries = Vec::new();
    for (key, mut numbers) in groups {
        push_record(&mut summaries, key, summarize(&mut numbers).as_bytes());
    }

    let Some(all) = group.gather(0, &summaries)? else { return Ok(()) };
    let mut lines: Vec<_> = records(all.items()).collect();
    lines.sort_unstable();
    let mut stdout = Stdout::lock();
    for (key, summary) in lines {
        stdout.write_all(key)?;
        stdout.write_all(summary)?;
    }
    Ok(stdout.flush()?)
}

/// Calls `row` for each line that starts in this worker's share of the file.
fn read_share(
    path: &str,
    has_header: bool,
    group: &Group,
    mut row: impl FnMut(&[u8], f64),
) -> Result<()> {
    let file = Loader::open(path, 1)?;
    let share = group.place().share(0..file.size());
    let mut lines = BufReader::with_capacity(128 << 10, file.into_cursor());
    let mut position = lines.seek(SeekFrom::Start(share.start.saturating_sub(1)))?;
    if share.start > 0 || has_header {
        position += lines.skip_until(b'\n')? as u64;
    }
    let mut line = Vec::new();
    while position < share.end {
        line.clear();
        let length = lines.read_until(b'\n', &mut line)? as u64;
        let text = line.strip_prefix(BYTE_ORDER_MARK).filter(|_| position == 0).unwrap_or(&line);
        if !text.trim_ascii().is_empty() {
            let (key, number) = parse(text).ok_or_else(|| malformed(path, position, text))?;
            row(key, number);
        }
        position += length;
    }
    Ok(())
}

/// The key is all that comes before the last comma.
fn parse(line: &[u8]) -> Option<(&[u8], f64)> {
    let comma = line.iter().rposition(|&byte| byte == b',')?;
    let number: f64 = str::from_utf8(line[comma + 1..].trim_ascii()).ok()?.parse().ok()?;
    (!number.is_nan()).then_some((&line[..comma], number))
}

fn malformed(path: &str, position: u64, line: &[u8]) -> Error {
    let start = String::from_utf8_lossy(line[..line.len().min(80)].trim_ascii_end());
    let hint = if position == 0 { " (give --header to skip a first line)" } else { "" };
    let message = format!("{path:?} at byte {position}: {start:?} is not KEY,NUMBER{hint}");
    Error::new(ErrorKind::InvalidArgument, message)
}

fn summarize(numbers: &mut [f64]) -> String {
    numbers.sort_unstable_by(f64::total_cmp);
    let count = numbers.len();
    let median = numbers[(count - 1) / 2].midpoint(numbers[count / 2]);
    format!(",{count},{},{median},{}\n", numbers[0], numbers[count - 1])
}

/// A record is a key and a value, each after its length.
fn push_record(bytes: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    for field in [key, value] {
        bytes.extend((field.len() as u32).to_le_bytes());
        bytes.extend_from_slice(field);
    }
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut field = move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let field;
        (field, bytes) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Some(field)
    };
    std::iter::from_fn(move || Some((field()?, field()?)))
}
