//! As much of `std::fs` as the file guests use, on `wasi:filesystem` 0.3. It finds a path's preopen as
//! a C library does, and passes the host's errors on as they are.

use std::ffi::OsString;
use std::io::{Error, Read, Result, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use wasip3::clocks::system_clock::Instant;
use wasip3::filesystem::preopens::get_directories;
use wasip3::filesystem::types::{
    Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, ErrorCode,
    NewTimestamp, OpenFlags, PathFlags,
};
use wasip3::wit_stream;
use wit_bindgen::{FutureReader, StreamReader, StreamResult, block_on};

/// This is the C library's own work, for which 0.3 has no call.
#[allow(unused_imports)]
pub use std::fs::canonicalize;

const EINVAL: i32 = 28;

type Reply<T> = std::result::Result<T, ErrorCode>;

fn os_error(code: ErrorCode) -> Error {
    Error::from_raw_os_error(match code {
        ErrorCode::Access => 2,
        ErrorCode::BadDescriptor => 8,
        ErrorCode::Busy => 10,
        ErrorCode::Quota => 19,
        ErrorCode::Exist => 20,
        ErrorCode::IllegalByteSequence => 25,
        ErrorCode::Invalid => EINVAL,
        ErrorCode::IsDirectory => 31,
        ErrorCode::Loop => 32,
        ErrorCode::NameTooLong => 37,
        ErrorCode::NoEntry => 44,
        ErrorCode::NotDirectory => 54,
        ErrorCode::NotEmpty => 55,
        ErrorCode::Unsupported => 58,
        ErrorCode::NotPermitted => 63,
        ErrorCode::TextFileBusy => 74,
        ErrorCode::CrossDevice => 75,
        other => return Error::other(other),
    })
}

fn wait<T: 'static>(call: impl IntoFuture<Output = Reply<T>>) -> Result<T> {
    block_on(call.into_future()).map_err(os_error)
}

/// The preopen with the longest name that `path` starts with, and the rest of the path.
pub fn locate(path: &str) -> (Rc<Descriptor>, String) {
    thread_local! {
        static PREOPENS: Vec<(Rc<Descriptor>, String)> =
            get_directories().into_iter().map(|(folder, name)| (folder.into(), name)).collect();
    }
    fn trimmed(path: &str) -> &str {
        match path.strip_prefix('/').or(path.strip_prefix("./")) {
            Some(rest) => trimmed(rest),
            None if path == "." => "",
            None => path,
        }
    }
    PREOPENS.with(|preopens| {
        let within = preopens.iter().filter_map(|(folder, name)| {
            let rest = trimmed(path).strip_prefix(trimmed(name))?;
            let is_whole_name =
                trimmed(name).is_empty() || rest.is_empty() || rest.starts_with('/');
            is_whole_name.then(|| (folder, rest.trim_start_matches('/')))
        });
        let (folder, rest) = within.min_by_key(|(_, rest)| rest.len()).unwrap();
        (folder.clone(), if rest.is_empty() { "." } else { rest }.into())
    })
}

pub async fn open(path: &str, how: OpenFlags, flags: DescriptorFlags) -> Reply<Descriptor> {
    let (folder, path) = locate(path);
    folder.open_at(PathFlags::SYMLINK_FOLLOW, path, how, flags).await
}

/// Defines functions that make one call on the preopen of their path.
macro_rules! on_path {
    ($($name:ident($folder:ident, $path:ident) -> $result:ty = $call:expr;)*) => {
        $(pub fn $name(path: &str) -> Result<$result> {
            let ($folder, $path) = locate(path);
            wait($call).map(Into::into)
        })*
    };
}

on_path! {
    metadata(folder, path) -> Metadata = folder.stat_at(PathFlags::SYMLINK_FOLLOW, path);
    symlink_metadata(folder, path) -> Metadata = folder.stat_at(PathFlags::empty(), path);
    read_link(folder, path) -> PathBuf = folder.readlink_at(path);
    create_dir(folder, path) -> () = folder.create_directory_at(path);
    remove_dir(folder, path) -> () = folder.remove_directory_at(path);
    remove_file(folder, path) -> () = folder.unlink_file_at(path);
}

pub fn rename(from: &str, to: &str) -> Result<()> {
    let (from, to) = (locate(from), locate(to));
    wait(from.0.rename_at(from.1, &to.0, to.1))
}

pub fn hard_link(from: &str, to: &str) -> Result<()> {
    let (from, to) = (locate(from), locate(to));
    wait(from.0.link_at(PathFlags::empty(), from.1, &to.0, to.1))
}

#[deprecated = "as it is in `std`"]
pub fn soft_link(target: &str, path: &str) -> Result<()> {
    let (folder, path) = locate(path);
    wait(folder.symlink_at(target.into(), path))
}

pub fn create_dir_all(path: &str) -> Result<()> {
    let made = match (create_dir(path), Path::new(path).parent().and_then(Path::to_str)) {
        (Err(error), Some(parent)) if error.kind() == std::io::ErrorKind::NotFound => {
            if !parent.is_empty() {
                create_dir_all(parent)?;
            }
            create_dir(path)
        }
        (made, _) => made,
    };
    made.or_else(|error| {
        let exists = error.kind() == std::io::ErrorKind::AlreadyExists;
        if exists && metadata(path).is_ok_and(|it| it.is_dir()) { Ok(()) } else { Err(error) }
    })
}

pub fn remove_dir_all(path: &str) -> Result<()> {
    if symlink_metadata(path)?.file_type().is_symlink() {
        return remove_file(path);
    }
    for entry in read_dir(path)?.collect::<Result<Vec<_>>>()? {
        let inner = format!("{path}/{}", entry.0.name);
        if entry.file_type()?.is_dir() { remove_dir_all(&inner) } else { remove_file(&inner) }?;
    }
    remove_dir(path)
}

pub fn read(path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_to_string(path: &str) -> Result<String> {
    std::io::read_to_string(File::open(path)?)
}

pub fn write(path: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
    File::create(path)?.write_all(bytes.as_ref())
}

pub struct FileType(DescriptorType);

impl FileType {
    pub fn is_dir(&self) -> bool {
        matches!(self.0, DescriptorType::Directory)
    }

    pub fn is_symlink(&self) -> bool {
        matches!(self.0, DescriptorType::SymbolicLink)
    }
}

pub struct Metadata(DescriptorStat);

impl From<DescriptorStat> for Metadata {
    fn from(stat: DescriptorStat) -> Self {
        Self(stat)
    }
}

impl Metadata {
    pub fn file_type(&self) -> FileType {
        FileType(self.0.type_.clone())
    }

    pub fn is_dir(&self) -> bool {
        self.file_type().is_dir()
    }

    pub fn is_file(&self) -> bool {
        matches!(self.0.type_, DescriptorType::RegularFile)
    }

    pub fn len(&self) -> u64 {
        self.0.size
    }

    pub fn modified(&self) -> Result<SystemTime> {
        let time = self.0.data_modification_timestamp.unwrap();
        Ok(SystemTime::UNIX_EPOCH + Duration::new(time.seconds as u64, time.nanoseconds))
    }
}

pub struct DirEntry(DirectoryEntry);

impl DirEntry {
    pub fn file_name(&self) -> OsString {
        self.0.name.clone().into()
    }

    pub fn file_type(&self) -> Result<FileType> {
        Ok(FileType(self.0.type_.clone()))
    }
}

/// The outcome is taken when the entries end.
pub struct ReadDir(StreamReader<DirectoryEntry>, Option<FutureReader<Reply<()>>>);

pub fn read_dir(path: &str) -> Result<ReadDir> {
    let folder = wait(open(path, OpenFlags::DIRECTORY, DescriptorFlags::READ))?;
    let (entries, outcome) = folder.read_directory();
    Ok(ReadDir(entries, Some(outcome)))
}

impl Iterator for ReadDir {
    type Item = Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.1.as_ref()?;
        match block_on(self.0.next()) {
            Some(entry) => Some(Ok(DirEntry(entry))),
            None => wait(self.1.take()?).err().map(Err),
        }
    }
}

pub struct FileTimes(NewTimestamp);

impl FileTimes {
    pub fn new() -> Self {
        Self(NewTimestamp::NoChange)
    }

    pub fn set_modified(self, time: SystemTime) -> Self {
        let age = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let (seconds, nanoseconds) = (age.as_secs() as i64, age.subsec_nanos());
        Self(NewTimestamp::Timestamp(Instant { seconds, nanoseconds }))
    }
}

pub struct OpenOptions {
    how: OpenFlags,
    flags: DescriptorFlags,
    appends: bool,
}

/// Defines the options that only set flags.
macro_rules! options {
    ($($name:ident => $field:ident: $flags:expr,)*) => {
        $(pub fn $name(&mut self, is_set: bool) -> &mut Self {
            if is_set {
                self.$field |= $flags;
            }
            self
        })*
    };
}

impl OpenOptions {
    options! {
        read => flags: DescriptorFlags::READ,
        write => flags: DescriptorFlags::WRITE,
        create => how: OpenFlags::CREATE,
        truncate => how: OpenFlags::TRUNCATE,
        create_new => how: OpenFlags::CREATE | OpenFlags::EXCLUSIVE,
    }

    pub fn append(&mut self, appends: bool) -> &mut Self {
        self.appends = appends;
        self.write(appends)
    }

    pub fn open(&self, path: &str) -> Result<File> {
        let descriptor = wait(open(path, self.how, self.flags))?;
        Ok(File { descriptor, position: 0, appends: self.appends })
    }
}

/// Each read and each write makes a stream of its own.
pub struct File {
    descriptor: Descriptor,
    position: u64,
    appends: bool,
}

impl File {
    pub fn options() -> OpenOptions {
        OpenOptions { how: OpenFlags::empty(), flags: DescriptorFlags::empty(), appends: false }
    }

    pub fn open(path: &str) -> Result<Self> {
        Self::options().read(true).open(path)
    }

    pub fn create(path: &str) -> Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path)
    }

    pub fn metadata(&self) -> Result<Metadata> {
        wait(self.descriptor.stat()).map(Metadata)
    }

    pub fn set_len(&self, size: u64) -> Result<()> {
        wait(self.descriptor.set_size(size))
    }

    pub fn set_times(&self, times: FileTimes) -> Result<()> {
        wait(self.descriptor.set_times(NewTimestamp::NoChange, times.0))
    }

    pub fn sync_data(&self) -> Result<()> {
        wait(self.descriptor.sync_data())
    }
}

/// The C library does not know the file.
impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        -1
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let (mut stream, outcome) = self.descriptor.read_via_stream(self.position);
        let (status, bytes) = block_on(stream.read(Vec::with_capacity(buffer.len())));
        if status == StreamResult::Dropped {
            wait(outcome)?;
        }
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let (mut writer, stream) = wit_stream::new();
        let outcome = match self.appends {
            true => self.descriptor.append_via_stream(stream),
            false => self.descriptor.write_via_stream(stream, self.position),
        };
        block_on(writer.write_all(bytes.into()));
        drop(writer);
        wait(outcome)?;
        self.position =
            if self.appends { self.metadata()?.len() } else { self.position + bytes.len() as u64 };
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.metadata()?.len().checked_add_signed(by),
        };
        self.position = position.ok_or(Error::from_raw_os_error(EINVAL))?;
        Ok(self.position)
    }
}
