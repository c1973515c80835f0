//! Defines the module `wasi_snapshot_preview1`.

use wasmtime::{Caller, Extern, Linker};
use wasmtime_wasi::I32Exit;

use super::import::{ImportCall, ImportError, Memory, Reply};
use super::{Preview1, abi};

const MODULE: &str = "wasi_snapshot_preview1";

/// `state_of` finds the instance's state in the store's data.
pub(crate) fn link<T: 'static>(
    linker: &mut Linker<T>,
    state_of: impl Fn(&mut T) -> &mut Preview1 + Copy + Send + Sync + 'static,
) -> wasmtime::Result<()> {
    /// Each function calls the method of its name. An argument is a `u32` unless it says otherwise.
    macro_rules! define {
        ($($name:ident($($argument:ident $(: $type:ty)?),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), move |mut caller: Caller<'_, T>, $($argument: or_u32!($($type)?)),*| {
                perform(&mut caller, state_of, |call| call.$name($($argument),*))
            })?;
        )*};
    }
    macro_rules! or_u32 {
        () => {
            u32
        };
        ($type:ty) => {
            $type
        };
    }
    define! {
        args_get(pointers, text);
        args_sizes_get(count, bytes);
        environ_get(pointers, text);
        environ_sizes_get(count, bytes);
        clock_res_get(id, result);
        clock_time_get(id, precision: u64, result);
        fd_advise(fd, offset: u64, length: u64, advice);
        fd_allocate(fd, offset: u64, length: u64);
        fd_close(fd);
        fd_datasync(fd);
        fd_fdstat_get(fd, result);
        fd_fdstat_set_flags(fd, flags);
        fd_fdstat_set_rights(fd, base: u64, inherited: u64);
        fd_filestat_get(fd, result);
        fd_filestat_set_size(fd, size: u64);
        fd_filestat_set_times(fd, accessed: u64, modified: u64, flags);
        fd_pread(fd, array, count, offset: u64, result);
        fd_prestat_get(fd, result);
        fd_prestat_dir_name(fd, buffer, length);
        fd_pwrite(fd, array, count, offset: u64, result);
        fd_read(fd, array, count, result);
        fd_readdir(fd, buffer, length, cookie: u64, result);
        fd_renumber(from, to);
        fd_seek(fd, offset: i64, whence, result);
        fd_sync(fd);
        fd_tell(fd, result);
        fd_write(fd, array, count, result);
        path_create_directory(fd, path, length);
        path_filestat_get(fd, lookup, path, length, result);
        path_filestat_set_times(fd, lookup, path, length, accessed: u64, modified: u64, flags);
        path_link(fd, lookup, path, length, new_fd, new_path, new_length);
        path_open(fd, lookup, path, length, open_flags, rights: u64, inherited: u64, flags, result);
        path_readlink(fd, path, length, buffer, room, result);
        path_remove_directory(fd, path, length);
        path_rename(fd, path, length, new_fd, new_path, new_length);
        path_symlink(target, target_length, fd, path, length);
        path_unlink_file(fd, path, length);
        poll_oneoff(input, output, count, result);
        proc_raise(signal);
        random_get(buffer, length);
        sched_yield();
    }
    macro_rules! define_for_sockets {
        ($($name:literal($($other:ty),*);)*) => {$(
            linker.func_wrap(MODULE, $name, move |mut caller: Caller<'_, T>, fd: u32, $(_: $other),*| {
                perform(&mut caller, state_of, |call| call.on_socket(fd))
            })?;
        )*};
    }
    define_for_sockets! {
        "sock_accept"(u32, u32);
        "sock_recv"(u32, u32, u32, u32, u32);
        "sock_send"(u32, u32, u32, u32);
        "sock_shutdown"(u32);
    }
    linker.func_wrap(MODULE, "proc_exit", |code: i32| {
        Err::<(), _>(wasmtime::Error::new(I32Exit(code)))
    })?;
    Ok(())
}

/// Returns preview 1's error number, or 0.
fn perform<T>(
    caller: &mut Caller<'_, T>,
    state_of: impl Fn(&mut T) -> &mut Preview1,
    work: impl FnOnce(&mut ImportCall<'_>) -> Reply,
) -> wasmtime::Result<u32> {
    let known = state_of(caller.data_mut()).memory;
    let Some(memory) = known.or_else(|| caller.get_export("memory").and_then(Extern::into_memory))
    else {
        wasmtime::bail!("a WASI module must export its memory as `memory`, and not share it")
    };
    let (bytes, data) = memory.data_and_store_mut(caller);
    let state = state_of(data);
    state.memory = Some(memory);
    match work(&mut ImportCall { memory: Memory(bytes), state }) {
        Ok(()) => Ok(0),
        Err(ImportError::Errno(errno)) => Ok(abi::error_number(errno).into()),
        Err(ImportError::Trap(trap)) => Err(trap),
    }
}
