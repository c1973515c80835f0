//! `wasi:filesystem` 0.3.
//!
//! Its calls run side by side, so none may borrow the store while it waits. Each copies what it
//! needs out of the store, and returns the rest of its work as a future.

mod convert;
mod streams;

use std::future::ready;

use rustix::io::Errno;
use wasmtime::Result;
use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, ResourceType};
use wasmtime_wasi::p2::bindings::filesystem::types::{DescriptorFlags, OpenFlags, PathFlags};
use wasmtime_wasi::p3::bindings::filesystem::types::{ErrorCode, NewTimestamp};

use super::binding::{self, FileError, Host, Reply, This};
use super::convert::{follows, metadata_hash, open_flags};
use super::paths::MAX_PATH;
use super::{At, Descriptor, Files, State};
use crate::base::quota::Charge;
use crate::bind::{Allowance, Has, Task, wasi3_interface};

/// What a call is charged while it waits for an approval: two paths, and its future.
const WAITING_CALL_BYTES: usize = 16 << 10;

pub(super) fn link<T: Has<State>>(linker: &mut Linker<T>) -> Result<()> {
    wasi3_interface(linker, "wasi:filesystem/preopens")?
        .func_wrap("get-directories", |mut store, ()| {
            Ok((binding::preopens(store.data_mut().view(), ())?,))
        })?;

    let mut api = wasi3_interface(linker, "wasi:filesystem/types")?;
    let descriptor = ResourceType::host::<Descriptor>();
    api.resource("descriptor", descriptor, binding::drop_of::<T, Descriptor>)?;
    api.func_wrap("[method]descriptor.read-via-stream", streams::read_via_stream)?;
    api.func_wrap("[method]descriptor.write-via-stream", |store, (this, data, position)| {
        streams::write_via_stream(store, this, data, Some(position))
    })?;
    api.func_wrap("[method]descriptor.append-via-stream", |store, (this, data)| {
        streams::write_via_stream(store, this, data, None)
    })?;
    api.func_wrap("[method]descriptor.read-directory", streams::read_directory)?;

    let mut methods = Methods(api);
    link_descriptor_methods(&mut methods)?;
    link_path_methods(&mut methods)
}

fn link_descriptor_methods<T: Has<State>>(api: &mut Methods<'_, T>) -> Result<()> {
    api.method("advise", |host, params| Ok(ready(binding::advise(host, params))))?;
    api.method("set-size", |host, params| Ok(ready(binding::set_size(host, params))))?;
    api.method("get-flags", |host, params| Ok(ready(get_flags(host, params))))?;
    api.method("get-type", |host, params| {
        Ok(ready(binding::get_type(host, params).map(convert::descriptor_type)))
    })?;
    api.method("stat", |host, (this,)| {
        let (files, this) = held(&host, &this)?;
        Ok(async move { Ok(convert::descriptor_stat(files.stat(&this).await?)) })
    })?;
    api.method("metadata-hash", |host, (this,)| {
        let (files, this) = held(&host, &this)?;
        Ok(async move { Ok(metadata_hash(files.identify(&this).await?)) })
    })?;
    api.method("set-times", |host, (this, accessed, modified): (_, NewTimestamp, _)| {
        let (files, this) = held(&host, &this)?;
        let times = convert::timestamps(accessed, modified)?;
        Ok(async move { Ok(files.set_times(&this, &times).await?) })
    })?;
    for (name, only_data) in [("sync", false), ("sync-data", true)] {
        api.method(name, move |host, (this,)| {
            let (files, this) = held(&host, &this)?;
            Ok(async move { Ok(files.sync(&this, only_data).await?) })
        })?;
    }
    api.method_with(
        "is-same-object",
        |host, (this, other): (This, This)| {
            let ((files, this), other) = (held(&host, &this)?, host.table.get(&other)?.clone());
            Ok(async move { Ok(files.is_same(&this, &other).await?) })
        },
        |_, same| Ok(deliver(same)?.unwrap_or(false)),
    )
}

fn link_path_methods<T: Has<State>>(api: &mut Methods<'_, T>) -> Result<()> {
    type Open = (This, PathFlags, String, OpenFlags, DescriptorFlags);
    api.method_with(
        "open-at",
        |host, (this, path_flags, path, how, flags): Open| {
            let (files, path) = locate(&host, &this, path)?;
            let os_flags = open_flags(path_flags, how, convert::implied(how, flags));
            Ok(async move { Ok((files.open(path.at(), os_flags).await?, flags)) })
        },
        |host, opened| deliver(opened.and_then(|(opened, flags)| keep(host, opened, flags))),
    )?;
    api.method("stat-at", |host, (this, flags, path)| {
        let ((files, path), follow) = (locate(&host, &this, path)?, follows(flags));
        Ok(async move { Ok(convert::descriptor_stat(files.stat_at(path.at(), follow).await?)) })
    })?;
    api.method("metadata-hash-at", |host, (this, flags, path)| {
        let ((files, path), follow) = (locate(&host, &this, path)?, follows(flags));
        Ok(async move { Ok(metadata_hash(files.identify_at(path.at(), follow).await?)) })
    })?;
    api.method("readlink-at", |host, (this, path)| {
        let (files, path) = locate(&host, &this, path)?;
        Ok(async move {
            Ok(String::from_utf8(files.read_link(path.at()).await?).or(Err(Errno::ILSEQ))?)
        })
    })?;
    api.method("set-times-at", |host, (this, flags, path, accessed, modified)| {
        let ((files, path), follow) = (locate(&host, &this, path)?, follows(flags));
        let times = convert::timestamps(accessed, modified)?;
        Ok(async move { Ok(files.set_times_at(path.at(), follow, &times).await?) })
    })?;
    api.method("create-directory-at", |host, (this, path)| {
        let (files, path) = locate(&host, &this, path)?;
        Ok(async move { Ok(files.create_folder(path.at()).await?) })
    })?;
    api.method("remove-directory-at", |host, (this, path)| {
        let (files, path) = locate(&host, &this, path)?;
        Ok(async move { Ok(remove_folder(&files, path.at()).await?) })
    })?;
    api.method("unlink-file-at", |host, (this, path)| {
        let (files, path) = locate(&host, &this, path)?;
        Ok(async move { Ok(files.remove_file(path.at()).await?) })
    })?;
    api.method("rename-at", |host, (this, from, other, to)| {
        let ((files, from), (_, to)) = (locate(&host, &this, from)?, locate(&host, &other, to)?);
        Ok(async move { Ok(files.rename(from.at(), to.at()).await?) })
    })?;
    api.method("link-at", |host, (this, flags, from, other, to)| {
        let ((files, from), (_, to)) = (locate(&host, &this, from)?, locate(&host, &other, to)?);
        Ok(async move { Ok(files.hard_link(from.at(), follows(flags), to.at()).await?) })
    })?;
    api.method("symlink-at", |host, (this, target, path)| {
        let ((files, path), target) = (locate(&host, &this, path)?, bounded(target));
        Ok(async move { Ok(files.symlink(&target, path.at()).await?) })
    })
}

/// Linux says that `link/` is no folder. WASI follows the link first, and refuses one that leads outside.
async fn remove_folder(files: &Files, at: At<'_>) -> Result<(), Errno> {
    let removed = files.remove_folder(at).await;
    let may_be_link = removed == Err(Errno::NOTDIR) && at.path.ends_with(b"/");
    if may_be_link && files.identify_at(at, true).await.err() == Some(Errno::PERM) {
        return Err(Errno::PERM);
    }
    removed
}

/// Hands the guest a descriptor that it opened with `flags`.
fn keep(host: Host<'_>, opened: Descriptor, flags: DescriptorFlags) -> Reply<This> {
    let this = host.table.push(opened)?;
    // Its place may have been another folder's.
    host.state.plain_folders.remove(&this.rep());
    if matches!(host.table.get(&this)?, Descriptor::Folder(_))
        && !flags.contains(DescriptorFlags::MUTATE_DIRECTORY)
    {
        host.state.plain_folders.insert(this.rep());
    }
    Ok(this)
}

/// A folder reports the flags that it was opened with. The gate decides each change regardless.
fn get_flags(host: Host<'_>, (this,): (This,)) -> Reply<DescriptorFlags> {
    let is_plain = matches!(host.table.get(&this)?, Descriptor::Folder(_))
        && host.state.plain_folders.contains(&this.rep());
    if is_plain { Ok(DescriptorFlags::READ) } else { binding::get_flags(host, (this,)) }
}

/// An [`At`] that borrows nothing.
struct Location {
    base: Descriptor,
    path: Box<[u8]>,
}

impl Location {
    fn at(&self) -> At<'_> {
        At { base: &self.base, path: &self.path }
    }
}

fn held(host: &Host<'_>, this: &This) -> Reply<(Files, Descriptor)> {
    Ok((host.state.files.clone(), host.table.get(this)?.clone()))
}

fn locate(host: &Host<'_>, this: &This, path: String) -> Reply<(Files, Location)> {
    let (files, base) = held(host, this)?;
    Ok((files, Location { base, path: bounded(path) }))
}

/// Keeps only as much of a path as shows it to be too long, since a call may hold it while it waits.
fn bounded(path: String) -> Box<[u8]> {
    let mut bytes = path.into_bytes();
    bytes.truncate(MAX_PATH);
    bytes.into()
}

/// Starts a call's work. What has to wait goes on in the background, at a charge.
fn start<O: Send + 'static>(
    host: &Host<'_>,
    work: impl Future<Output = O> + Send + 'static,
) -> Result<(Task<O>, Option<Charge>)> {
    let allowance = Allowance::of(host);
    allowance.check()?;
    let task = Task::start(work);
    let charge = matches!(task, Task::Running(_)).then(|| allowance.charge(WAITING_CALL_BYTES));
    Ok((task, charge.transpose()?))
}

fn deliver<R>(reply: Reply<R>) -> Result<Result<R, ErrorCode>> {
    match reply {
        Ok(value) => Ok(Ok(value)),
        Err(FileError::Errno(errno)) => Ok(Err(convert::error_code(errno))),
        Err(FileError::Trap(error)) => Err(error.into()),
    }
}

/// Defines the async methods of `descriptor`.
struct Methods<'a, T: 'static>(LinkerInstance<'a, T>);

impl<T: Has<State>> Methods<'_, T> {
    fn method<P, R, F>(
        &mut self,
        name: &str,
        prepare: impl Fn(Host<'_>, P) -> Reply<F> + Copy + Send + Sync + 'static,
    ) -> Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
        F: Future<Output = Reply<R>> + Send + 'static,
    {
        self.method_with(name, prepare, |_, reply| deliver(reply))
    }

    /// `conclude` turns the work's output into the WIT result or a trap.
    fn method_with<P, O, R, F>(
        &mut self,
        name: &str,
        prepare: impl Fn(Host<'_>, P) -> Reply<F> + Copy + Send + Sync + 'static,
        conclude: fn(Host<'_>, Reply<O>) -> Result<R>,
    ) -> Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        O: Send + 'static,
        R: Lower + 'static,
        F: Future<Output = Reply<O>> + Send + 'static,
    {
        self.0.func_wrap_concurrent(&format!("[method]descriptor.{name}"), move |store, params| {
            Box::pin(async move {
                let (task, _charge) = store.with(|mut store| {
                    let mut host = store.data_mut().view();
                    let work = prepare(host.reborrow(), params);
                    start(&host, async { work?.await })
                })?;
                let reply = task.result().await;
                Ok((store.with(|mut store| conclude(store.data_mut().view(), reply))?,))
            })
        })
    }
}
