//! This process's mounts, for finding every path at which a file can be seen.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The mounts as they were when the table was last read.
#[derive(Debug)]
pub(crate) struct Mounts {
    table: File,
    /// The process that opened `table`.
    reader: u32,
    mounts: Vec<Mount>,
}

#[derive(Debug)]
struct Mount {
    id: u64,
    /// None for a mount whose parent lies outside this process's root.
    parent: Option<u64>,
    /// The filesystem's device numbers, as text.
    device: Box<[u8]>,
    /// The folder or file of the filesystem that is shown at `point`.
    root: PathBuf,
    point: PathBuf,
    is_proc: bool,
}

impl Mounts {
    pub fn read() -> io::Result<Self> {
        let table = File::open("/proc/self/mountinfo")?;
        let mut all = Self { table, reader: std::process::id(), mounts: Vec::new() };
        all.read_again().map(|()| all)
    }

    /// Reads the table again if a mount has come or gone, and returns whether one has. The kernel
    /// reports each change once, so after an error this value must not be used again.
    pub fn refresh(&mut self) -> io::Result<bool> {
        // A forked process would take the reports that are meant for its parent.
        if self.reader != std::process::id() {
            *self = Self::read()?;
            return Ok(true);
        }
        let mut table = [PollFd::new(&self.table, PollFlags::PRI)];
        let at_once = Timespec::default();
        if rustix::io::retry_on_intr(|| poll(&mut table, Some(&at_once)))? == 0 {
            return Ok(false);
        }
        self.read_again().map(|()| true)
    }

    fn read_again(&mut self) -> io::Result<()> {
        let mut text = Vec::new();
        self.table.rewind()?;
        self.table.read_to_end(&mut text)?;
        self.mounts = parse(&text).ok_or(io::ErrorKind::InvalidData)?;
        Ok(())
    }

    /// Where other mounts show what is at the real path `path`, or a part of what is beneath it.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        self.views(path).into_iter().map(|(alias, _)| alias).collect()
    }

    /// Each of the [`aliases`](Self::aliases) with what it shows: `path`, or a path beneath that.
    pub fn views(&self, path: &Path) -> Vec<(PathBuf, PathBuf)> {
        let Some(own) = self.mount_at(path) else { return Vec::new() };
        let within = rebase(path, &own.point, &own.root).unwrap_or_default();
        let others = self.mounts.iter().filter(|it| it.device == own.device && it.id != own.id);
        let shown_by = |mount: &Mount| {
            let (alias, shown) = match rebase(&within, &mount.root, &mount.point) {
                Some(alias) => (alias, path.into()),
                None => (mount.point.clone(), rebase(&mount.root, &within, path)?),
            };
            // A later mount may lie over it.
            self.mount_at(&alias).is_some_and(|top| top.id == mount.id).then_some((alias, shown))
        };
        others.filter_map(shown_by).collect()
    }

    /// Where a whole `proc` filesystem is mounted.
    pub fn proc_points(&self) -> impl Iterator<Item = &Path> {
        let whole = self.mounts.iter().filter(|it| it.is_proc && it.root == Path::new("/"));
        whole.map(|mount| &*mount.point)
    }

    pub fn points_beneath(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let points = self.mounts.iter().map(|mount| &*mount.point);
        points.filter(move |point| point.starts_with(folder) && *point != folder)
    }

    /// The mount that a lookup of `path` ends in.
    fn mount_at(&self, path: &Path) -> Option<&Mount> {
        let next = |parent: Option<u64>| {
            let crossed =
                self.mounts.iter().filter(|it| it.parent == parent && path.starts_with(&it.point));
            crossed.min_by_key(|it| it.point.as_os_str().len())
        };
        // A table that changed while it was read could hold a circle.
        std::iter::successors(next(None), |mount| next(Some(mount.id)))
            .take(self.mounts.len())
            .last()
    }
}

/// `path` with `to` in place of its start `from`.
fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

fn parse(table: &[u8]) -> Option<Vec<Mount>> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse().ok();
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(Mount {
            id: number(fields.next()?)?,
            parent: Some(number(fields.next()?)?),
            device: fields.next()?.into(),
            root: unescape(fields.next()?),
            point: unescape(fields.next()?),
            is_proc: fields.skip_while(|field| *field != b"-").nth(1) == Some(b"proc"),
        })
    };
    let lines = table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let mut mounts = lines.map(mount).collect::<Option<Vec<_>>>()?;
    let ids = std::collections::HashSet::<u64>::from_iter(mounts.iter().map(|mount| mount.id));
    for mount in &mut mounts {
        mount.parent = mount.parent.filter(|parent| *parent != mount.id && ids.contains(parent));
    }
    Some(mounts)
}

/// A path from a mount table, which writes blanks and backslashes as a backslash and three octal digits.
pub(crate) fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let code = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        match piece.get(..3).and_then(code) {
            Some(byte) => path.extend([&[byte], &piece[3..]].concat()),
            None => path.extend([b"\\", piece].concat()),
        }
    }
    OsStr::from_bytes(&path).into()
}
