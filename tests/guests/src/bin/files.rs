// Ordinary `std::fs` calls, spelled out by its arguments and separated by `then`. It prints a line for
// each, and goes on after an error. It uses only `std`, so that it also builds for preview 1.
//
// `files_p3` includes this file, which therefore cannot have a doc comment of its own.

use std::fs::{self, File, FileTimes};
use std::io::{Read, Result, Seek, SeekFrom, Write};
use std::time::{Duration, SystemTime};

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    for operation in args.split(|&arg| arg == "then") {
        println!("{}", perform(operation).unwrap_or_else(|error| format!("{:?}", error.kind())));
    }
}

fn perform(operation: &[&str]) -> Result<String> {
    let number = |text: &str| text.parse::<usize>().unwrap();
    match *operation {
        ["read", path] => return fs::read_to_string(path),
        ["stat", path] => {
            let metadata = fs::metadata(path)?;
            return Ok(if metadata.is_dir() {
                "folder".into()
            } else {
                metadata.len().to_string()
            });
        }
        ["list", path] => {
            let names = fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name().into_string().unwrap_or("?".into())));
            let mut names = names.collect::<Result<Vec<_>>>()?;
            names.sort();
            return Ok(names.join(" "));
        }
        ["count", path] => return Ok(fs::read_dir(path)?.count().to_string()),
        ["readlink", path] => return Ok(fs::read_link(path)?.display().to_string()),
        ["canonical", path] => return Ok(fs::canonicalize(path)?.display().to_string()),
        ["write", path, text] => fs::write(path, text)?,
        ["append", path, text] => {
            File::options().append(true).open(path)?.write_all(text.as_bytes())?
        }
        ["fill", path, size] => fs::write(path, vec![b'x'; number(size)])?,
        ["resize", path, size] => {
            File::options().write(true).open(path)?.set_len(number(size) as u64)?
        }
        ["touch", path] => File::open(path)?.set_times(
            FileTimes::new().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(5)),
        )?,
        ["mkdirs", path] => fs::create_dir_all(path)?,
        ["remove", path] => fs::remove_file(path)?,
        ["rmdir", path] => fs::remove_dir(path)?,
        ["remove-all", path] => fs::remove_dir_all(path)?,
        ["rename", from, to] => fs::rename(from, to)?,
        ["link", from, to] => fs::hard_link(from, to)?,
        #[expect(deprecated, reason = "its replacement is not stable on WASI")]
        ["symlink", target, path] => fs::soft_link(target, path)?,
        ["copy", from, to, block] => copy(from, to, number(block))?,
        ["shrink-while-reading", path] => return shrink_while_reading(path),
        ["hold-listings", path, count] => {
            let listings =
                (0..number(count)).map(|_| fs::read_dir(path).map(|mut it| (it.next(), it)));
            pause(listings.collect::<Result<Vec<_>>>()?);
        }
        ["hold-readers", path, count] => {
            let open = |_| {
                File::open(path).and_then(|mut file| file.read(&mut [0; 1 << 16]).map(|_| file))
            };
            pause((0..number(count)).map(open).collect::<Result<Vec<_>>>()?);
        }
        ["pause"] => pause(()),
        // Prints each distinct result of the operations that `and` separates.
        ["repeat", times, ref rest @ ..] => {
            let operations = (0..number(times)).flat_map(|_| rest.split(|&arg| arg == "and"));
            let results = operations.filter_map(|operation| perform(operation).ok());
            return Ok(Vec::from_iter(std::collections::BTreeSet::from_iter(results)).join(" "));
        }
        ["exit", code] => std::process::exit(number(code) as i32),
        _ => panic!("there is no operation {operation:?}"),
    }
    Ok("ok".into())
}

fn pause<T>(_held: T) {
    println!("paused");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn copy(from: &str, to: &str, block: usize) -> Result<()> {
    let (mut from, mut to, mut buffer) = (File::open(from)?, File::create(to)?, vec![0; block]);
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}

/// The reader has seen the old size, so the host has to take back some of what it had allocated.
fn shrink_while_reading(path: &str) -> Result<String> {
    let mut reader = File::open(path)?;
    reader.seek(SeekFrom::Start(10))?;
    File::options().write(true).open(path)?.set_len(110)?;
    let mut buffer = vec![0; 1 << 16];
    Ok(format!("{} {}", reader.read(&mut buffer)?, reader.read(&mut buffer)?))
}
