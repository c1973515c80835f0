//! `wasi:filesystem`

use std::path::Path;

use rustix::io::Errno;
use wasmtime::component::{Linker, Resource, ResourceTableError, ResourceType};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, ErrorCode,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};

use super::convert::{self, follows};
use super::{At, Descriptor, Listing, State, streams};
use crate::base::text;
use crate::bind::{Binder, Has, View, Waiting};

/// The most that `descriptor.read` returns. The host holds a copy of it.
const MAX_READ: u64 = 1 << 20;

pub(super) type Host<'a> = View<'a, State>;
pub(super) type This = Resource<Descriptor>;
pub(super) type Reply<T> = Result<T, FileError>;

/// Why a call failed: with an error for the guest, or for a handle that it does not have.
pub(super) enum FileError {
    Errno(Errno),
    Trap(ResourceTableError),
}

impl From<Errno> for FileError {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<ResourceTableError> for FileError {
    fn from(error: ResourceTableError) -> Self {
        Self::Trap(error)
    }
}

fn deliver<R>(reply: Reply<R>) -> wasmtime::Result<Result<R, ErrorCode>> {
    match reply {
        Ok(value) => Ok(Ok(value)),
        Err(FileError::Errno(errno)) => Ok(Err(convert::error_code(errno))),
        Err(FileError::Trap(error)) => Err(error.into()),
    }
}

pub(super) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::wasi(linker, "wasi:filesystem/types", waiting)?;
    api.instance.resource(
        "descriptor",
        ResourceType::host::<Descriptor>(),
        drop_of::<T, Descriptor>,
    )?;
    let listing = ResourceType::host::<Listing>();
    api.instance.resource("directory-entry-stream", listing, drop_of::<T, Listing>)?;

    macro_rules! methods {
        ($how:ident: $($name:literal => $function:expr,)*) => {
            $(api.$how(concat!("[method]descriptor.", $name), $function, deliver)?;)*
        };
    }
    methods! { async_with:
        "open-at" => open_at,
        "read-directory" => read_directory,
        "stat" => stat,
        "stat-at" => stat_at,
        "metadata-hash" => metadata_hash,
        "metadata-hash-at" => metadata_hash_at,
        "readlink-at" => readlink_at,
        "set-times" => set_times,
        "set-times-at" => set_times_at,
        "create-directory-at" => create_directory_at,
        "remove-directory-at" => remove_directory_at,
        "unlink-file-at" => unlink_file_at,
        "rename-at" => rename_at,
        "link-at" => link_at,
        "symlink-at" => symlink_at,
        "sync" => sync::<false>,
        "sync-data" => sync::<true>,
    }
    methods! { plain_with:
        "read-via-stream" => streams::read_via_stream,
        "write-via-stream" => |host, (this, at)| streams::write_via_stream(host, this, Some(at)),
        "append-via-stream" => |host, (this,)| streams::write_via_stream(host, this, None),
        "read" => read,
        "write" => write,
        "advise" => advise,
        "set-size" => set_size,
        "get-type" => get_type,
        "get-flags" => get_flags,
    }
    api.async_with("[method]descriptor.is-same-object", is_same_object, |same| {
        Ok(deliver(same)?.unwrap_or(false))
    })?;
    api.plain_with("[method]directory-entry-stream.read-directory-entry", read_entry, deliver)?;
    api.plain_with("filesystem-error-code", filesystem_error_code, |code| code)?;

    Binder::wasi(linker, "wasi:filesystem/preopens", waiting)?.plain_with(
        "get-directories",
        preopens,
        |all| all,
    )
}

pub(super) fn drop_of<T: Has<State>, R: 'static>(
    mut store: wasmtime::StoreContextMut<'_, T>,
    rep: u32,
) -> wasmtime::Result<()> {
    store.data_mut().view().table.delete(Resource::<R>::new_own(rep))?;
    Ok(())
}

/// The root stands for every path. Each folder is there by name too, for guests that look for it.
pub(super) fn preopens(host: Host<'_>, (): ()) -> wasmtime::Result<Vec<(This, String)>> {
    let policy = host.gate.policy();
    let mut names = Vec::from_iter(policy.folders().flat_map(|(grant, _)| grant.wasi_names()));
    if !names.iter().any(|name| name == "/" || name == ".") {
        names.push("/".into());
    }
    let push = |name: String| Ok((host.table.push(Descriptor::preopen(Path::new(&name)))?, name));
    names.into_iter().map(push).collect()
}

fn at<'a>(host: &'a Host<'_>, this: &This, path: &'a str) -> Reply<At<'a>> {
    Ok(At { base: host.table.get(this)?, path: path.as_bytes() })
}

async fn open_at(
    host: Host<'_>,
    (this, path_flags, path, open_flags, flags): (
        This,
        PathFlags,
        String,
        OpenFlags,
        DescriptorFlags,
    ),
) -> Reply<This> {
    let flags = convert::open_flags(path_flags, open_flags, flags);
    let opened = host.state.files.open(at(&host, &this, &path)?, flags).await?;
    Ok(host.table.push(opened)?)
}

async fn read_directory(host: Host<'_>, (this,): (This,)) -> Reply<Resource<Listing>> {
    let listing = host.state.files.list(host.table.get(&this)?).await?;
    Ok(host.table.push(listing)?)
}

fn read_entry(host: Host<'_>, (this,): (Resource<Listing>,)) -> Reply<Option<DirectoryEntry>> {
    Ok(next_entry(host.state, host.table.get_mut(&this)?)?)
}

/// WASI's strings cannot hold a name that is not UTF-8, and an error would hide the names after it.
pub(super) fn next_entry(
    state: &mut State,
    listing: &mut Listing,
) -> Result<Option<DirectoryEntry>, Errno> {
    while let Some(entry) = listing.next_entry()? {
        let type_ = convert::descriptor_type(entry.file_type);
        match String::from_utf8(entry.name.into()) {
            Ok(name) => return Ok(Some(DirectoryEntry { type_, name })),
            Err(_) if std::mem::replace(&mut state.has_skipped_a_name, true) => {}
            Err(_) => tracing::warn!(
                "listings leave out names that are not UTF-8, such as one in {}",
                text::path(listing.real_path())
            ),
        }
    }
    Ok(None)
}

async fn stat(host: Host<'_>, (this,): (This,)) -> Reply<DescriptorStat> {
    Ok(convert::descriptor_stat(host.state.files.stat(host.table.get(&this)?).await?))
}

async fn stat_at(
    host: Host<'_>,
    (this, flags, path): (This, PathFlags, String),
) -> Reply<DescriptorStat> {
    let metadata = host.state.files.stat_at(at(&host, &this, &path)?, follows(flags)).await?;
    Ok(convert::descriptor_stat(metadata))
}

async fn metadata_hash(host: Host<'_>, (this,): (This,)) -> Reply<MetadataHashValue> {
    Ok(convert::metadata_hash(host.state.files.identify(host.table.get(&this)?).await?))
}

async fn metadata_hash_at(
    host: Host<'_>,
    (this, flags, path): (This, PathFlags, String),
) -> Reply<MetadataHashValue> {
    let metadata = host.state.files.identify_at(at(&host, &this, &path)?, follows(flags)).await?;
    Ok(convert::metadata_hash(metadata))
}

async fn is_same_object(host: Host<'_>, (this, other): (This, This)) -> Reply<bool> {
    Ok(host.state.files.is_same(host.table.get(&this)?, host.table.get(&other)?).await?)
}

async fn readlink_at(host: Host<'_>, (this, path): (This, String)) -> Reply<String> {
    let target = host.state.files.read_link(at(&host, &this, &path)?).await?;
    Ok(String::from_utf8(target).or(Err(Errno::ILSEQ))?)
}

async fn set_times(
    host: Host<'_>,
    (this, accessed, modified): (This, NewTimestamp, NewTimestamp),
) -> Reply<()> {
    let times = convert::timestamps(accessed, modified)?;
    Ok(host.state.files.set_times(host.table.get(&this)?, &times).await?)
}

async fn set_times_at(
    host: Host<'_>,
    (this, flags, path, accessed, modified): (This, PathFlags, String, NewTimestamp, NewTimestamp),
) -> Reply<()> {
    let times = convert::timestamps(accessed, modified)?;
    Ok(host.state.files.set_times_at(at(&host, &this, &path)?, follows(flags), &times).await?)
}

async fn create_directory_at(host: Host<'_>, (this, path): (This, String)) -> Reply<()> {
    Ok(host.state.files.create_folder(at(&host, &this, &path)?).await?)
}

async fn remove_directory_at(host: Host<'_>, (this, path): (This, String)) -> Reply<()> {
    Ok(host.state.files.remove_folder(at(&host, &this, &path)?).await?)
}

async fn unlink_file_at(host: Host<'_>, (this, path): (This, String)) -> Reply<()> {
    Ok(host.state.files.remove_file(at(&host, &this, &path)?).await?)
}

async fn rename_at(
    host: Host<'_>,
    (this, from, other, to): (This, String, This, String),
) -> Reply<()> {
    Ok(host.state.files.rename(at(&host, &this, &from)?, at(&host, &other, &to)?).await?)
}

async fn link_at(
    host: Host<'_>,
    (this, flags, from, other, to): (This, PathFlags, String, This, String),
) -> Reply<()> {
    let (from, to) = (at(&host, &this, &from)?, at(&host, &other, &to)?);
    Ok(host.state.files.hard_link(from, follows(flags), to).await?)
}

async fn symlink_at(host: Host<'_>, (this, target, path): (This, String, String)) -> Reply<()> {
    Ok(host.state.files.symlink(target.as_bytes(), at(&host, &this, &path)?).await?)
}

async fn sync<const ONLY_DATA: bool>(host: Host<'_>, (this,): (This,)) -> Reply<()> {
    Ok(host.state.files.sync(host.table.get(&this)?, ONLY_DATA).await?)
}

fn read(host: Host<'_>, (this, length, offset): (This, u64, u64)) -> Reply<(Vec<u8>, bool)> {
    let bytes =
        host.table.get(&this)?.file_to_read()?.read_vec(length.min(MAX_READ) as usize, offset)?;
    let is_at_end = bytes.is_empty() && length > 0;
    Ok((bytes, is_at_end))
}

fn write(host: Host<'_>, (this, bytes, offset): (This, Vec<u8>, u64)) -> Reply<u64> {
    Ok(host.table.get(&this)?.file()?.write_at(&bytes, Some(offset))? as u64)
}

pub(super) fn set_size(host: Host<'_>, (this, size): (This, u64)) -> Reply<()> {
    Ok(host.table.get(&this)?.file()?.set_size(size)?)
}

pub(super) fn advise(
    host: Host<'_>,
    (this, offset, length, advice): (This, u64, u64, Advice),
) -> Reply<()> {
    Ok(host.table.get(&this)?.file()?.advise(offset, length, convert::advice(advice))?)
}

pub(super) fn get_type(host: Host<'_>, (this,): (This,)) -> Reply<DescriptorType> {
    Ok(convert::descriptor_type(host.table.get(&this)?.file_type()))
}

/// A folder claims to be writable, because each change beneath it is decided when it is tried.
pub(super) fn get_flags(host: Host<'_>, (this,): (This,)) -> Reply<DescriptorFlags> {
    let flag = |is_set: bool, flag| if is_set { flag } else { DescriptorFlags::empty() };
    Ok(match host.table.get(&this)?.file() {
        Ok(file) => {
            flag(file.is_readable, DescriptorFlags::READ)
                | flag(file.is_writable, DescriptorFlags::WRITE)
        }
        Err(_) => DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY,
    })
}

fn filesystem_error_code(
    host: Host<'_>,
    (error,): (Resource<wasmtime::Error>,),
) -> wasmtime::Result<Option<ErrorCode>> {
    let cause = host.table.get(&error)?.downcast_ref::<std::io::Error>();
    Ok(cause
        .map(|cause| Errno::from_io_error(cause).map_or_else(|| cause.into(), convert::error_code)))
}
