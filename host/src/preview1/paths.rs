//! The `path_` calls.
#![expect(clippy::too_many_arguments, reason = "preview 1 fixes the signatures")]

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::abi;
use super::import::{ImportCall, Reply, finish};
use super::table::{Entry, Object, Opened};
use crate::capability::files::{At, Descriptor, Files};

/// A folder's descriptor, and the address and length of a path.
type PathArgument = (u32, u32, u32);

fn follows(lookup_flags: u32) -> bool {
    lookup_flags & 1 != 0
}

impl ImportCall<'_> {
    fn with_paths<const N: usize, T>(
        &mut self,
        arguments: [PathArgument; N],
        work: impl AsyncFnOnce(&Files, [At<'_>; N]) -> Result<T, Errno>,
    ) -> Reply<T> {
        let mut found: Vec<(Descriptor, &[u8])> = Vec::with_capacity(N);
        for (fd, address, length) in arguments {
            let base = self.state.table.descriptor(fd, Errno::NOTDIR)?;
            found.push((base, self.memory.bytes(address, length as usize)?));
        }
        let paths = std::array::from_fn(|index| At { base: &found[index].0, path: found[index].1 });
        finish(&self.state.cancel, work(&self.state.files, paths))
    }

    pub fn path_open(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        open_flags: u32,
        rights: u64,
        _inherited: u64,
        fd_flags: u32,
        result: u32,
    ) -> Reply {
        let fd_flags = fd_flags as u16;
        let mode = match (rights & abi::RIGHT_READ != 0, rights & abi::RIGHT_WRITE != 0) {
            (_, false) => OFlags::RDONLY,
            (false, true) => OFlags::WRONLY,
            (true, true) => OFlags::RDWR,
        };
        let flags = [
            (!follows(lookup), OFlags::NOFOLLOW),
            (open_flags & 1 != 0, OFlags::CREATE),
            (open_flags & 2 != 0, OFlags::DIRECTORY),
            (open_flags & 4 != 0, OFlags::EXCL),
            (open_flags & 8 != 0, OFlags::TRUNC),
            (fd_flags & abi::FDFLAG_DSYNC != 0, OFlags::DSYNC),
            (fd_flags & abi::FDFLAG_SYNC != 0, OFlags::SYNC),
        ];
        let flags = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag));
        let flags = flags.fold(mode, OFlags::union);

        // Nothing is created for a call that could not return it.
        let vacancy = self.state.table.vacancy()?;
        self.memory.bytes(result, size_of::<u32>())?;
        let descriptor =
            self.with_paths([(fd, path, length)], async |files, [at]| files.open(at, flags).await)?;
        let entry = Entry { object: Object::Opened(Opened::new(descriptor)), flags: fd_flags };
        self.state.table.put(vacancy, entry);
        self.memory.store_u32(result, vacancy)
    }

    pub fn path_filestat_get(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        result: u32,
    ) -> Reply {
        let metadata = self.with_paths([(fd, path, length)], async |files, [at]| {
            files.stat_at(at, follows(lookup)).await
        })?;
        self.memory.store_words(result, abi::filestat(metadata))
    }

    pub fn path_filestat_set_times(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Reply {
        let times = abi::timestamps(accessed, modified, flags)?;
        self.with_paths([(fd, path, length)], async |files, [at]| {
            files.set_times_at(at, follows(lookup), &times).await
        })
    }

    /// As in POSIX, a target that does not fit is cut short.
    pub fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        buffer: u32,
        room: u32,
        result: u32,
    ) -> Reply {
        let mut target =
            self.with_paths([(fd, path, length)], async |files, [at]| files.read_link(at).await)?;
        target.truncate(room as usize);
        self.memory.store(buffer, &target)?;
        self.memory.store_u32(result, target.len())
    }

    pub fn path_create_directory(&mut self, fd: u32, path: u32, length: u32) -> Reply {
        self.with_paths([(fd, path, length)], async |files, [at]| files.create_folder(at).await)
    }

    pub fn path_remove_directory(&mut self, fd: u32, path: u32, length: u32) -> Reply {
        self.with_paths([(fd, path, length)], async |files, [at]| files.remove_folder(at).await)
    }

    pub fn path_unlink_file(&mut self, fd: u32, path: u32, length: u32) -> Reply {
        self.with_paths([(fd, path, length)], async |files, [at]| files.remove_file(at).await)
    }

    pub fn path_rename(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        new_fd: u32,
        new_path: u32,
        new_length: u32,
    ) -> Reply {
        let paths = [(fd, path, length), (new_fd, new_path, new_length)];
        self.with_paths(paths, async |files, [from, to]| files.rename(from, to).await)
    }

    pub fn path_link(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        length: u32,
        new_fd: u32,
        new_path: u32,
        new_length: u32,
    ) -> Reply {
        let paths = [(fd, path, length), (new_fd, new_path, new_length)];
        self.with_paths(paths, async |files, [from, to]| {
            files.hard_link(from, follows(lookup), to).await
        })
    }

    pub fn path_symlink(
        &mut self,
        target: u32,
        target_length: u32,
        fd: u32,
        path: u32,
        length: u32,
    ) -> Reply {
        let paths = [(fd, target, target_length), (fd, path, length)];
        self.with_paths(paths, async |files, [target, at]| files.symlink(target.path, at).await)
    }
}
