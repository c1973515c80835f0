// Makes one file call for each line of its input, and prints the result or the error's name. It is
// built natively too, so that what Linux answers can be compared with what Lockgate does.
//
// `file_calls_p3` includes this file, which therefore cannot have a doc comment of its own.

use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, Read, Result, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

/// Each error's name, with its number in Linux and in WASI.
const ERRORS: [(&str, i32, i32); 18] = [
    ("EPERM", 1, 63),
    ("ENOENT", 2, 44),
    ("EIO", 5, 29),
    ("ENXIO", 6, 60),
    ("EBADF", 9, 8),
    ("EACCES", 13, 2),
    ("EBUSY", 16, 10),
    ("EEXIST", 17, 20),
    ("EXDEV", 18, 75),
    ("ENOTDIR", 20, 54),
    ("EISDIR", 21, 31),
    ("EINVAL", 22, 28),
    ("ETXTBSY", 26, 74),
    ("ENAMETOOLONG", 36, 37),
    ("ENOTEMPTY", 39, 55),
    ("ELOOP", 40, 32),
    ("ENOTSUP", 95, 58),
    ("EDQUOT", 122, 19),
];

/// A modification time before this was set by `touch`, and is the same in every run.
const LONG_AGO: Duration = Duration::from_secs(1_000_000);

unsafe extern "C" {
    safe fn posix_fallocate(fd: i32, offset: i64, length: i64) -> i32;
}

fn main() {
    // The file that the last `open` opened.
    let mut file = None;
    for line in io::stdin().lines().map(Result::unwrap) {
        let result = match (&Vec::from_iter(line.split(' '))[..], &mut file) {
            (["open", mode, path], file) => open(mode, path, file),
            (["file", call @ ..], Some(file)) => on_file(call, file),
            (["file", ..], None) => Ok("none is open".into()),
            (call, _) => on_path(call),
        };
        println!("{}", result.unwrap_or_else(|error| name_of(&error)));
    }
}

fn name_of(error: &io::Error) -> String {
    let own = |linux, wasi| if cfg!(target_os = "wasi") { wasi } else { linux };
    let known = ERRORS.iter().find(|it| error.raw_os_error() == Some(own(it.1, it.2)));
    known.map_or_else(|| error.to_string(), |it| it.0.into())
}

/// `mode` has a letter for each of read, write, append, create, truncate and exclusive.
fn open(mode: &str, path: &str, slot: &mut Option<File>) -> Result<String> {
    let has = |letter| mode.contains(letter);
    let mut options = File::options();
    options.read(has('r')).write(has('w')).append(has('a'));
    let file = options.create(has('c')).truncate(has('t')).create_new(has('x')).open(path)?;
    let metadata = file.metadata()?;
    *slot = metadata.is_file().then_some(file);
    Ok(describe(&metadata))
}

fn on_file(call: &[&str], file: &mut File) -> Result<String> {
    let number = |text: &str| text.parse::<i64>().unwrap();
    match *call {
        ["read", length] => {
            let mut bytes = Vec::new();
            file.take(number(length) as u64).read_to_end(&mut bytes)?;
            return Ok(format!("[{}]", bytes.escape_ascii()));
        }
        ["seek", to] => return Ok(file.seek(SeekFrom::Start(number(to) as u64))?.to_string()),
        ["skip", by] => return Ok(file.seek(SeekFrom::Current(number(by)))?.to_string()),
        ["end", by] => return Ok(file.seek(SeekFrom::End(number(by)))?.to_string()),
        ["stat"] => return Ok(describe(&file.metadata()?)),
        ["write", text] => file.write_all(text.as_bytes())?,
        ["resize", size] => file.set_len(number(size) as u64)?,
        ["touch", seconds] => {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number(seconds) as u64);
            file.set_times(FileTimes::new().set_modified(time))?;
        }
        ["allocate", offset, length] => {
            if let code @ 1.. = posix_fallocate(file.as_raw_fd(), number(offset), number(length)) {
                return Err(io::Error::from_raw_os_error(code));
            }
        }
        ["sync"] => file.sync_data()?,
        _ => panic!("there is no call {call:?}"),
    }
    Ok("ok".into())
}

fn on_path(call: &[&str]) -> Result<String> {
    match *call {
        ["stat", path] => return Ok(describe(&fs::metadata(path)?)),
        ["lstat", path] => return Ok(describe(&fs::symlink_metadata(path)?)),
        // No output comes between the two, so the second follows within microseconds.
        ["stat-lstat", path] => {
            let (followed, own) = (fs::metadata(path), fs::symlink_metadata(path));
            return Ok(format!("{} {}", describe(&followed?), describe(&own?)));
        }
        ["read", path] => return Ok(format!("[{}]", fs::read(path)?.escape_ascii())),
        ["readlink", path] => return Ok(fs::read_link(path)?.display().to_string()),
        ["realpath", path] => return Ok(fs::canonicalize(path)?.display().to_string()),
        ["list", path] => {
            let entry = |entry: Result<fs::DirEntry>| {
                let entry = entry?;
                Ok(format!("{}:{}", entry.file_name().display(), kind(entry.file_type()?)))
            };
            let mut entries = fs::read_dir(path)?.map(entry).collect::<Result<Vec<_>>>()?;
            entries.sort();
            return Ok(format!("[{}]", entries.join(" ")));
        }
        ["write", path, text] => fs::write(path, text)?,
        ["mkdir", path] => fs::create_dir(path)?,
        ["mkdirs", path] => fs::create_dir_all(path)?,
        ["rmdir", path] => fs::remove_dir(path)?,
        ["unlink", path] => fs::remove_file(path)?,
        ["remove-all", path] => fs::remove_dir_all(path)?,
        ["rename", from, to] => fs::rename(from, to)?,
        ["link", from, to] => fs::hard_link(from, to)?,
        #[expect(deprecated, reason = "its replacement is not stable on WASI")]
        ["symlink", target, path] => fs::soft_link(target, path)?,
        _ => panic!("there is no call {call:?}"),
    }
    Ok("ok".into())
}

fn kind(file_type: fs::FileType) -> &'static str {
    match (file_type.is_dir(), file_type.is_symlink()) {
        (true, _) => "folder",
        (_, true) => "link",
        _ => "file",
    }
}

fn describe(metadata: &Metadata) -> String {
    let age = metadata.modified().unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap();
    let size = (!metadata.is_dir()).then(|| format!(" of {}", metadata.len()));
    let time = (age < LONG_AGO).then(|| format!(" from {}", age.as_secs()));
    [kind(metadata.file_type()).into(), size.unwrap_or_default(), time.unwrap_or_default()].concat()
}
