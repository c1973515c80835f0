//! The `fd_` calls.

use std::ops::Range;

use bytes::Bytes;
use rustix::fs::{Advice, FileType};
use rustix::io::Errno;
use wasmtime_wasi::p2::StreamError;

use super::abi::{self, FDFLAG_APPEND, FDFLAG_NONBLOCK};
use super::import::{ImportCall, ImportError, Reply, finish};
use super::table::{Entry, Object};
use crate::bind::cancelled;
use crate::capability::files::File;

/// The most that the host copies for one write to a standard stream.
const MAX_STREAM_WRITE: usize = 64 << 10;
/// A call stops at the buffer that takes it past this, so that a cancellation is seen soon.
const MAX_TRANSFER: usize = 16 << 20;

/// Goes through `buffers` until one is not wholly done. An error after some progress is left for the
/// next call to find.
fn transfer(
    buffers: Vec<Range<usize>>,
    mut step: impl FnMut(Range<usize>, u64) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let mut total = 0;
    for buffer in buffers {
        let length = buffer.len();
        let count = step(buffer, total as u64)
            .or_else(|errno| if total == 0 { Err(errno) } else { Ok(0) })?;
        total += count;
        if count < length || total >= MAX_TRANSFER {
            break;
        }
    }
    Ok(total)
}

fn read_file(
    file: &File,
    memory: &mut [u8],
    buffers: Vec<Range<usize>>,
    offset: u64,
) -> Result<usize, Errno> {
    transfer(buffers, |buffer, done| file.read_at(&mut memory[buffer], offset.saturating_add(done)))
}

fn write_file(
    file: &File,
    memory: &[u8],
    buffers: Vec<Range<usize>>,
    offset: Option<u64>,
) -> Result<usize, Errno> {
    transfer(buffers, |buffer, done| {
        file.write_at(&memory[buffer], offset.map(|at| at.saturating_add(done)))
    })
}

impl ImportCall<'_> {
    pub fn fd_read(&mut self, fd: u32, array: u32, count: u32, result: u32) -> Reply {
        let buffers = self.memory.buffers(array, count)?;
        let Entry { object, flags } = self.state.table.entry(fd)?;
        let count = match (object, buffers.first()) {
            (Object::Opened(opened), _) => {
                let count = read_file(
                    opened.descriptor.file_to_read()?,
                    self.memory.0,
                    buffers,
                    opened.position,
                )?;
                opened.position += count as u64;
                count
            }
            (Object::Input { stream, .. }, Some(buffer)) => {
                let read = async {
                    let waits = *flags & FDFLAG_NONBLOCK == 0;
                    match if waits {
                        stream.blocking_read(buffer.len()).await
                    } else {
                        stream.read(buffer.len())
                    } {
                        Err(StreamError::Closed) => Ok(None),
                        read => read.map(Some),
                    }
                };
                let bytes = finish(&self.state.cancel, read)?;
                if bytes.as_ref().is_some_and(Bytes::is_empty) {
                    return Err(Errno::AGAIN.into());
                }
                let bytes = bytes.unwrap_or_default();
                self.memory.0[buffer.start..][..bytes.len()].copy_from_slice(&bytes);
                bytes.len()
            }
            (Object::Input { .. }, None) => 0,
            (Object::Output { .. }, _) => return Err(Errno::BADF.into()),
        };
        self.memory.store_u32(result, count)
    }

    pub fn fd_write(&mut self, fd: u32, array: u32, count: u32, result: u32) -> Reply {
        let buffers = self.memory.buffers(array, count)?;
        let Entry { object, flags } = self.state.table.entry(fd)?;
        let count = match object {
            Object::Opened(opened) => {
                let file = opened.descriptor.file()?;
                let offset = (*flags & FDFLAG_APPEND == 0).then_some(opened.position);
                let count = write_file(file, self.memory.0, buffers, offset)?;
                opened.position = offset.map_or_else(|| file.size(), |at| Ok(at + count as u64))?;
                count
            }
            // Some runtimes never look at the count, so all of it is written, a piece at a time.
            Object::Output { stream, .. } => {
                let mut total = 0;
                for piece in
                    buffers.into_iter().flat_map(|it| self.memory.0[it].chunks(MAX_STREAM_WRITE))
                {
                    if total + piece.len() > i32::MAX as usize {
                        break;
                    }
                    finish(&self.state.cancel, async {
                        stream.write_ready().await?;
                        stream.write(Bytes::copy_from_slice(piece))?;
                        stream.flush()
                    })?;
                    total += piece.len();
                }
                finish(&self.state.cancel, stream.write_ready())?;
                total
            }
            Object::Input { .. } => return Err(Errno::BADF.into()),
        };
        self.memory.store_u32(result, count)
    }

    pub fn fd_pread(&mut self, fd: u32, array: u32, count: u32, offset: u64, result: u32) -> Reply {
        let buffers = self.memory.buffers(array, count)?;
        let file = self.state.table.opened(fd, Errno::SPIPE)?.descriptor.file_to_read()?;
        let count = read_file(file, self.memory.0, buffers, offset)?;
        self.memory.store_u32(result, count)
    }

    pub fn fd_pwrite(
        &mut self,
        fd: u32,
        array: u32,
        count: u32,
        offset: u64,
        result: u32,
    ) -> Reply {
        let buffers = self.memory.buffers(array, count)?;
        let file = self.state.table.opened(fd, Errno::SPIPE)?.descriptor.file()?;
        let count = write_file(file, self.memory.0, buffers, Some(offset))?;
        self.memory.store_u32(result, count)
    }

    pub fn fd_seek(&mut self, fd: u32, offset: i64, whence: u32, result: u32) -> Reply {
        let opened = self.state.table.opened(fd, Errno::SPIPE)?;
        let file = opened.descriptor.file()?;
        let base = match whence {
            0 => 0,
            1 => opened.position,
            2 => file.size()?,
            _ => return Err(Errno::INVAL.into()),
        };
        let position = base.checked_add_signed(offset).filter(|&at| i64::try_from(at).is_ok());
        opened.position = position.ok_or(Errno::INVAL)?;
        self.memory.store_words(result, [opened.position])
    }

    pub fn fd_tell(&mut self, fd: u32, result: u32) -> Reply {
        self.fd_seek(fd, 0, 1, result)
    }

    pub fn fd_close(&mut self, fd: u32) -> Reply {
        Ok(self.state.table.remove(fd).map(drop)?)
    }

    pub fn fd_renumber(&mut self, from: u32, to: u32) -> Reply {
        self.state.table.entry(to)?;
        let entry = self.state.table.remove(from)?;
        self.state.table.put(to as usize, entry);
        Ok(())
    }

    pub fn fd_fdstat_get(&mut self, fd: u32, result: u32) -> Reply {
        let Entry { object, flags } = self.state.table.entry(fd)?;
        let unless = |is_allowed: bool, right: u64| if is_allowed { 0 } else { right };
        let (file_type, rights, inherited) = match object {
            Object::Input { is_terminal, .. } => (stream_type(*is_terminal), abi::RIGHT_READ, 0),
            Object::Output { is_terminal, .. } => (stream_type(*is_terminal), abi::RIGHT_WRITE, 0),
            Object::Opened(opened) => match opened.descriptor.file() {
                Ok(file) => {
                    let lacking = unless(file.is_readable, abi::RIGHT_READ)
                        | unless(file.is_writable, abi::RIGHT_WRITE);
                    (opened.descriptor.file_type(), abi::ALL_RIGHTS & !lacking, 0)
                }
                Err(_) => (FileType::Directory, abi::FOLDER_RIGHTS, abi::ALL_RIGHTS),
            },
        };
        let header = u64::from(abi::file_type(file_type)) | u64::from(*flags) << 16;
        self.memory.store_words(result, [header, rights, inherited])
    }

    /// Only appending and blocking can change once a file is open.
    pub fn fd_fdstat_set_flags(&mut self, fd: u32, flags: u32) -> Reply {
        let entry = self.state.table.entry(fd)?;
        if matches!(&entry.object, Object::Opened(it) if it.descriptor.file().is_err()) {
            return Err(Errno::BADF.into());
        }
        let changeable = FDFLAG_APPEND | FDFLAG_NONBLOCK;
        entry.flags = entry.flags & !changeable | flags as u16 & changeable;
        Ok(())
    }

    pub fn fd_fdstat_set_rights(&mut self, fd: u32, _base: u64, _inherited: u64) -> Reply {
        self.state.table.entry(fd)?;
        Err(Errno::NOTSUP.into())
    }

    pub fn fd_filestat_get(&mut self, fd: u32, result: u32) -> Reply {
        let words = match &self.state.table.entry(fd)?.object {
            Object::Input { is_terminal, .. } | Object::Output { is_terminal, .. } => {
                [0, 0, abi::file_type(stream_type(*is_terminal)).into(), 0, 0, 0, 0, 0]
            }
            Object::Opened(opened) => abi::filestat(finish(
                &self.state.cancel,
                self.state.files.stat(&opened.descriptor),
            )?),
        };
        self.memory.store_words(result, words)
    }

    pub fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> Reply {
        Ok(self.state.table.descriptor(fd, Errno::INVAL)?.file()?.set_size(size)?)
    }

    pub fn fd_allocate(&mut self, fd: u32, offset: u64, length: u64) -> Reply {
        let descriptor = self.state.table.descriptor(fd, Errno::SPIPE)?;
        match descriptor.file()?.allocate(offset, length, &self.state.cancel) {
            Err(Errno::INTR) => Err(ImportError::Trap(cancelled())),
            result => Ok(result?),
        }
    }

    pub fn fd_filestat_set_times(
        &mut self,
        fd: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Reply {
        let descriptor = self.state.table.descriptor(fd, Errno::BADF)?;
        let times = abi::timestamps(accessed, modified, flags)?;
        finish(&self.state.cancel, self.state.files.set_times(&descriptor, &times))
    }

    pub fn fd_advise(&mut self, fd: u32, offset: u64, length: u64, advice: u32) -> Reply {
        use Advice::{DontNeed, NoReuse, Normal, Random, Sequential, WillNeed};
        let all = [Normal, Sequential, Random, WillNeed, DontNeed, NoReuse];
        let advice = *all.get(advice as usize).ok_or(Errno::INVAL)?;
        Ok(self.state.table.descriptor(fd, Errno::SPIPE)?.file()?.advise(offset, length, advice)?)
    }

    pub fn fd_sync(&mut self, fd: u32) -> Reply {
        self.sync(fd, false)
    }

    pub fn fd_datasync(&mut self, fd: u32) -> Reply {
        self.sync(fd, true)
    }

    fn sync(&mut self, fd: u32, only_data: bool) -> Reply {
        let descriptor = self.state.table.descriptor(fd, Errno::INVAL)?;
        finish(&self.state.cancel, self.state.files.sync(&descriptor, only_data))
    }

    pub fn fd_prestat_get(&mut self, fd: u32, result: u32) -> Reply {
        let name = self.state.table.opened(fd, Errno::BADF)?.preopen_name.as_ref();
        // A tag of 0 for a folder, and then the name's length.
        self.memory.store_words(result, [(name.ok_or(Errno::BADF)?.len() as u64) << 32])
    }

    pub fn fd_prestat_dir_name(&mut self, fd: u32, buffer: u32, length: u32) -> Reply {
        let name =
            self.state.table.opened(fd, Errno::BADF)?.preopen_name.as_ref().ok_or(Errno::BADF)?;
        if name.len() > length as usize {
            return Err(Errno::NAMETOOLONG.into());
        }
        self.memory.store(buffer, name.as_bytes())
    }

    /// Preview 1 can only use sockets that it is handed, and it is handed none.
    pub fn on_socket(&mut self, fd: u32) -> Reply {
        self.state.table.entry(fd)?;
        Err(Errno::NOTSOCK.into())
    }
}

/// A libc's `isatty` looks for a character device that cannot seek.
fn stream_type(is_terminal: bool) -> FileType {
    if is_terminal { FileType::CharacterDevice } else { FileType::Unknown }
}
