//! What a guest holds open.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Stat, Timespec, Timestamps, fdatasync, fstat, fsync, futimens};
use rustix::io::{Errno, Result};

use super::{At, File, Files};
use crate::policy::{Folder, file_type};

#[derive(Clone)]
pub(crate) enum Descriptor {
    /// A preopen, or an ungranted folder on the way to a grant. It holds nothing open: a path is
    /// joined to its name, and decided whole.
    Name {
        name: Arc<Path>,
        /// Whether a relative name is known to be relative, and not one that has lost its slash.
        is_exact: bool,
    },
    Folder(Arc<Folder>),
    File(Arc<File>),
}

#[derive(Clone, Copy)]
pub(crate) struct Metadata {
    pub file_type: FileType,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    /// When it was last accessed, modified and changed.
    pub times: [Timespec; 3],
}

impl From<&Stat> for Metadata {
    // The fields' types differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: &Stat) -> Self {
        let times = [
            (stat.st_atime, stat.st_atime_nsec),
            (stat.st_mtime, stat.st_mtime_nsec),
            (stat.st_ctime, stat.st_ctime_nsec),
        ];
        Self {
            file_type: file_type(stat),
            device: stat.st_dev,
            inode: stat.st_ino,
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            times: times.map(|(tv_sec, nanos)| Timespec { tv_sec, tv_nsec: nanos as _ }),
        }
    }
}

impl Metadata {
    /// All that is told of an ungranted folder: that it is one, and not the same as the next.
    pub(super) fn of_folder_on_the_way(name: &Path) -> Self {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        Self {
            file_type: FileType::Directory,
            device: 0,
            inode: BuildHasherDefault::<DefaultHasher>::default().hash_one(name),
            links: 1,
            size: 0,
            times: [Timespec::default(); 3],
        }
    }
}

impl Descriptor {
    /// A preopen that a libc finds by this name. A libc drops leading slashes, and so does this.
    pub fn preopen(name: &Path) -> Self {
        let name: PathBuf = name.iter().filter(|&part| part != "/" && part != ".").collect();
        Self::Name { name: name.into(), is_exact: false }
    }

    /// A preopen for a guest that keeps relative and absolute paths apart. An empty name stands for
    /// the working directory.
    pub fn exactly(name: &Path) -> Self {
        Self::Name { name: name.into(), is_exact: true }
    }

    pub fn file(&self) -> Result<&Arc<File>> {
        if let Self::File(file) = self { Ok(file) } else { Err(Errno::BADF) }
    }

    pub fn file_to_read(&self) -> Result<&Arc<File>> {
        self.file().or(Err(Errno::ISDIR))
    }

    pub fn file_type(&self) -> FileType {
        self.file().map_or(FileType::Directory, |file| file.opened_as.file_type)
    }

    fn held(&self) -> Option<(BorrowedFd<'_>, &Path)> {
        match self {
            Self::Name { .. } => None,
            Self::Folder(folder) => Some((folder.fd.as_fd(), &folder.real)),
            Self::File(file) => Some((file.fd.as_fd(), &file.real)),
        }
    }

    pub(super) fn itself(&self) -> At<'_> {
        At { base: self, path: b"." }
    }
}

impl Files {
    pub async fn stat(&self, descriptor: &Descriptor) -> Result<Metadata> {
        match descriptor.held() {
            Some((fd, _)) => Ok((&fstat(fd)?).into()),
            None => self.stat_at(descriptor.itself(), true).await,
        }
    }

    /// For telling files apart, which needs no fresh look at an open one.
    pub async fn identify(&self, descriptor: &Descriptor) -> Result<Metadata> {
        match descriptor {
            Descriptor::File(file) => Ok(file.opened_as),
            folder => self.stat(folder).await,
        }
    }

    pub async fn is_same(&self, one: &Descriptor, other: &Descriptor) -> Result<bool> {
        let (one, other) = (self.identify(one).await?, self.identify(other).await?);
        Ok((one.device, one.inode) == (other.device, other.inode))
    }

    pub async fn set_times(&self, descriptor: &Descriptor, times: &Timestamps) -> Result<()> {
        let Some((fd, real)) = descriptor.held() else {
            return self.set_times_at(descriptor.itself(), true, times).await;
        };
        if !descriptor.file().is_ok_and(|file| file.is_writable) {
            self.gate.change_open_file(real)?;
        }
        futimens(fd, times)
    }

    pub async fn sync(&self, descriptor: &Descriptor, only_data: bool) -> Result<()> {
        let sync = |descriptor: &Descriptor| match descriptor.held() {
            Some((fd, _)) if only_data => fdatasync(fd),
            Some((fd, _)) => fsync(fd),
            None => Ok(()),
        };
        match descriptor {
            Descriptor::Name { .. } => {
                sync(&self.open(descriptor.itself(), rustix::fs::OFlags::DIRECTORY).await?)
            }
            _ => sync(descriptor),
        }
    }
}
