//! Finds what patterns match. It follows no link, and does not enter a folder that matches.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, lstat, open, stat, statat};
use rustix::io::Errno;

use super::Hiding;
use crate::base::text;
use crate::policy::path::grant::bytes;
use crate::policy::path::place::{Identity, file_type, identity};
use crate::policy::path::real::real_path;

/// A search takes about a second for this many names, and cannot be cancelled.
const MAX_NAMES: usize = 2_000_000;
/// Each match takes a mount and a descriptor in a child's view.
const MAX_MATCHES: usize = 2_000;
/// How many names are searched for a guest. It takes about a millisecond.
const NAMES_NEAR_THE_TOP: usize = 2_000;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::policy) struct Match {
    pub(super) path: PathBuf,
    /// Its position among the patterns.
    pub(super) pattern: usize,
    /// Where it leads, if it is a link.
    pub(super) target: Option<PathBuf>,
    /// True for a link that leads to nothing.
    pub(super) dangles: bool,
}

/// What the last search saw of each folder, by its real path. Only one that has changed is read again.
pub(super) type Scans = HashMap<PathBuf, FolderScan>;

#[derive(Debug, Default)]
pub(super) struct FolderScan {
    /// None if the folder could still change without getting another.
    version: Option<Version>,
    names: usize,
    subfolders: Vec<PathBuf>,
    /// Each with its pattern's position, and whether it is a link.
    matches: Vec<(PathBuf, usize, bool)>,
}

/// A folder, and the time of its last change in seconds and nanoseconds.
type Version = (Identity, i64, u64);

pub(super) fn everywhere(hiding: &Hiding, scans: &mut Scans) -> io::Result<Vec<Match>> {
    let mut earlier = std::mem::take(scans);
    scans.reserve(earlier.len());
    let (mut pending, mut found, mut names) = (vec![hiding.base.clone()], Vec::new(), 0);
    while let Some(folder) = pending.pop() {
        let scan = lstat(&folder).and_then(|stat| match earlier.remove(&folder) {
            Some(known) if known.version == Some(version(&stat)) => Ok(known),
            _ => {
                let version = has_settled(&stat).then(|| version(&stat));
                Ok(FolderScan { version, ..list(hiding, &folder, MAX_NAMES + 1 - names)? })
            }
        });
        let scan = match scan {
            Ok(scan) => scan,
            Err(errno) if has_gone(errno) => continue,
            // A child could still open a match in it by name, or make it readable, so all of it is hidden.
            Err(Errno::ACCESS) if folder != hiding.base => {
                let top = folder.ancestors().find(|step| lstat(*step).is_ok()).unwrap_or(&folder);
                FolderScan { matches: vec![(top.into(), 0, false)], ..FolderScan::default() }
            }
            Err(errno) => return Err(unreadable(&folder, errno)),
        };
        names += scan.names;
        found.extend(scan.matches.iter().filter_map(describe));
        if names > MAX_NAMES {
            return Err(too_many(MAX_NAMES, "names", &hiding.base));
        }
        if found.len() > MAX_MATCHES {
            return Err(too_many(MAX_MATCHES, "matches", &hiding.base));
        }
        pending.extend_from_slice(&scan.subfolders);
        scans.insert(folder, scan);
    }
    found.sort_by(|a, b| bytes(&a.path).cmp(bytes(&b.path)));
    Ok(found)
}

/// The matches among the names that are the fewest folders down.
pub(super) fn near_the_top(hiding: &Hiding) -> io::Result<Vec<Match>> {
    let (mut pending, mut found) = (VecDeque::from([hiding.base.clone()]), Vec::new());
    let mut names_left = NAMES_NEAR_THE_TOP;
    while let Some(folder) = pending.pop_front().filter(|_| names_left > 0) {
        match list(hiding, &folder, names_left) {
            Ok(scan) => {
                names_left -= scan.names;
                found.extend(scan.matches.iter().filter_map(describe));
                pending.extend(scan.subfolders);
            }
            Err(errno) if has_gone(errno) || errno == Errno::ACCESS => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(found)
}

/// The first answer that `test` gives for anything beneath `top`. It gets the path from there, and
/// whether that counts as a folder.
pub(super) fn first_beneath<T>(
    top: &Path,
    test: impl Fn(&Path, bool) -> Option<T>,
) -> io::Result<Option<T>> {
    let (mut pending, mut names, mut answer) = (vec![PathBuf::new()], 0, None);
    while let Some(folder) = pending.pop().filter(|_| answer.is_none()) {
        let visited = visit(&top.iter().chain(&folder).collect::<PathBuf>(), |name, kind| {
            let path = folder.join(name);
            (names, answer) = (names + 1, test(&path, counts_as_folder(kind)));
            pending.extend(kind.is_dir().then_some(path));
            if answer.is_some() || names > MAX_NAMES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        // A folder that has moved within the tree may have been missed, so that fails too.
        visited?;
        if names > MAX_NAMES {
            return Err(io::Error::other(format!("it holds more than {MAX_NAMES} names")));
        }
    }
    Ok(answer)
}

/// A pattern for folders matches a link too, which is how a folder is often kept elsewhere.
pub(in crate::policy) fn counts_as_folder(kind: FileType) -> bool {
    kind.is_dir() || kind.is_symlink()
}

/// Reads at most `limit` of the names in `folder`.
fn list(hiding: &Hiding, folder: &Path, limit: usize) -> rustix::io::Result<FolderScan> {
    let from_base = folder.strip_prefix(&hiding.base).unwrap_or(folder);
    let depth = from_base.iter().count() + 1;
    let goes_deeper = hiding.patterns.iter().any(|it| it.depth().is_none_or(|most| most > depth));
    // Joining an empty name leaves a slash at the end.
    let mut path = bytes(&folder.join("")).to_vec();
    let (base_length, folder_length) = (bytes(&hiding.base.join("")).len(), path.len());
    let mut scan = FolderScan::default();
    visit(folder, |name, kind| {
        path.truncate(folder_length);
        path.extend(name.as_bytes());
        let real = Path::new(OsStr::from_bytes(&path));
        match hiding.matching(&path[base_length..], real, || counts_as_folder(kind)) {
            Some(pattern) => scan.matches.push((real.into(), pattern, kind.is_symlink())),
            None if kind.is_dir() && goes_deeper => scan.subfolders.push(real.into()),
            None => {}
        }
        scan.names += 1;
        if scan.names < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(scan)
}

fn visit(
    folder: &Path,
    mut each: impl FnMut(&OsStr, FileType) -> ControlFlow<()>,
) -> rustix::io::Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = open(folder, flags, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            // Some filesystems keep no type in their folders.
            FileType::Unknown => match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => file_type(&stat?),
            },
            known => known,
        };
        if each(name, kind).is_break() {
            break;
        }
    }
    Ok(())
}

/// None for a link whose target holds no secret, such as `/dev/null`, and that everything needs.
fn describe((path, pattern, is_link): &(PathBuf, usize, bool)) -> Option<Match> {
    let target = is_link.then(|| real_path(path));
    let kind = target.as_ref().map(|target| stat(target).map(|stat| file_type(&stat)));
    let is_special = matches!(kind, Some(Ok(FileType::CharacterDevice)))
        || target.as_ref().is_some_and(|target| target.starts_with("/proc"));
    let dangles = matches!(kind, Some(Err(_)));
    (!is_special).then(|| Match { path: path.clone(), pattern: *pattern, target, dangles })
}

// The fields' types differ between architectures.
#[allow(clippy::unnecessary_cast)]
fn version(stat: &Stat) -> Version {
    (identity(stat), stat.st_ctime as i64, stat.st_ctime_nsec as u64)
}

/// Whether the next change to a folder is sure to get a later time. The kernel's clock for files moves
/// in ticks of up to 10 ms, and some filesystems keep only every other second.
fn has_settled(stat: &Stat) -> bool {
    let (_, seconds, nanoseconds) = version(stat);
    let tick = Duration::from_millis(if nanoseconds == 0 { 3000 } else { 30 });
    let changed = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds as u32);
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + tick)
}

fn has_gone(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

fn unreadable(folder: &Path, errno: Errno) -> io::Error {
    io::Error::new(errno.kind(), format!("{}: {errno}", text::path(folder)))
}

fn too_many(limit: usize, what: &str, base: &Path) -> io::Error {
    let advice = "anchor the patterns, as in /config/*.key, or hide whole folders";
    io::Error::other(format!("{} holds more than {limit} {what}: {advice}", text::path(base)))
}
