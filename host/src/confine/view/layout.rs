//! Decides what a view replaces, and what it must bring back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, SFlag, fstat};

use super::guard::Guard;
use super::script::{Mount, Script};
use crate::base::error::{Doing, Result};
use crate::base::{fd, text};
use crate::confine::folders::PrivateFolders;
use crate::confine::landlock::{Area, Basis, covers};
use crate::confine::sys::identity::FileId;
use crate::confine::view::covers::{Cover, Covers};
use crate::policy::{Access, Policy, Rule, follow_links, overlap};

pub(super) const TMP: &str = "/tmp";
pub(super) const SHM: &str = "/dev/shm";
pub(super) const PTS: &str = "/dev/pts";

/// What stays of the files at the top of `/proc` that no area names: links into `self`.
const PROC_LINKS: &[&str] = &["self", "thread-self", "mounts", "net"];
/// The mode of a folder that only leads to a grant, and of a hidden working directory.
const PASSAGE: u32 = 0o111;
const EMPTY_FOLDER: u32 = 0o555;

pub(super) struct Layout {
    replaced: Vec<&'static str>,
    /// What the replaced folders get back. Each folder comes before what is in it.
    entries: BTreeMap<PathBuf, Entry>,
    /// None leaves the size of `/dev/shm` to the kernel.
    shm_bytes: Option<u64>,
}

enum Entry {
    Folder {
        mode: u32,
    },
    Link {
        target: PathBuf,
    },
    /// Landlock would give it the private folder's rights, so only a write grant's is writable.
    Bound {
        is_dir: bool,
        is_writable: bool,
    },
}

impl Layout {
    pub fn new(policy: &Policy, rule: &Rule, areas: &[Area], cwd: &Path) -> Self {
        let can_replace = |folder: &&str| {
            let path = Path::new(folder);
            let mut beneath = areas.iter().filter(|area| area.path.starts_with(path));
            path.canonicalize().is_ok_and(|real| real == path)
                && !covers(areas.iter(), path)
                && beneath.all(|area| *folder != PTS && can_be_bound(area, areas))
        };
        let replaced = [TMP, SHM, PTS].into_iter().filter(can_replace).collect();
        let shm_bytes = policy.limits().total_memory.filter(|&bytes| bytes <= i64::MAX as u64);
        let mut layout = Self { replaced, entries: BTreeMap::new(), shm_bytes };

        let mut to_bind = Vec::from_iter(areas.iter().filter(|area| is_linked(area)));
        to_bind.sort_by_key(|area| (&area.path, area.access != Access::Write));
        for area in to_bind.into_iter().filter(|area| area.access != Access::List) {
            let is_writable = area.access == Access::Write;
            let is_served = layout.bound_over(&area.path).is_some_and(|now| now || !is_writable);
            if layout.is_replaced(&area.path) && !is_served {
                layout.add(&area.path, Entry::Bound { is_dir: area.is_dir, is_writable });
            }
        }
        let pinned = rule.dir.as_ref().and_then(|dir| fd::location(&dir.held).ok());
        for dir in [cwd].into_iter().chain(pinned.as_deref()) {
            if layout.hides(dir) {
                layout.add(dir, Entry::Folder { mode: EMPTY_FOLDER });
            }
        }
        let spellings = policy.child_paths(rule).flat_map(|grant| policy.spelling_of(grant));
        let spellings = spellings.chain(policy.shell_cwd().map(Into::into));
        for (link, target) in
            spellings.flat_map(|path| follow_links(&path).links).map(|it| (it.real, it.target))
        {
            if layout.hides(&link) && !layout.entries.contains_key(&link) {
                layout.add(&link, Entry::Link { target });
            }
        }
        layout
    }

    pub fn replaces(&self, folder: &str) -> bool {
        self.replaced.contains(&folder)
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.is_replaced(path) && self.bound_over(path).is_none()
    }

    fn is_replaced(&self, path: &Path) -> bool {
        self.replaced.iter().any(|folder| path.starts_with(folder))
    }

    /// If `path` is within something that is bound back, whether that is writable.
    fn bound_over(&self, path: &Path) -> Option<bool> {
        path.ancestors().find_map(|step| match self.entries.get(step)? {
            Entry::Bound { is_writable, .. } => Some(*is_writable),
            _ => None,
        })
    }

    fn add(&mut self, path: &Path, entry: Entry) {
        for step in path.ancestors() {
            if self.hides(step) && step.parent().is_some_and(|it| self.is_replaced(it)) {
                self.entries.entry(step.into()).or_insert(Entry::Folder { mode: PASSAGE });
            }
        }
        if !self.replaced.iter().any(|folder| path == Path::new(folder)) {
            self.entries.insert(path.into(), entry);
        }
    }

    /// The steps by which the view's init builds it.
    pub fn script(
        &self,
        areas: &[Area],
        covers: &Covers,
        folders: &PrivateFolders,
        has_own_network: bool,
    ) -> Result<Script> {
        let mut script = Script::new(covers.mounts.is_none());
        let masks = script.masks();
        script.replace_proc(masks, unlisted_in_proc(areas, has_own_network));
        if has_own_network {
            script.start_loopback();
        }

        // Every source is taken before anything hides it.
        let mut sources = BTreeMap::new();
        for area in areas {
            if let Some(&Entry::Bound { is_writable, .. }) = self.entries.get(&area.path)
                && !sources.contains_key(&area.path)
            {
                let id = area.file().and_then(FileId::of).doing(text::path(&area.path))?;
                sources.insert(&area.path, (script.copy_tree(&area.path, id, is_writable), id));
            }
        }
        let mut mounts = BTreeMap::new();
        for &folder in &self.replaced {
            let mount = match folder {
                TMP => {
                    let id = FileId::of(&folders.tmp.folder).doing(TMP)?;
                    script.copy_tree(&folders.tmp.location().doing(TMP)?, id, true)
                }
                SHM => match &folders.shm {
                    Some(earlier) => script.adopt(earlier),
                    None => self.new_shm(&mut script),
                },
                _ => script.new_filesystem(c"devpts", &[(c"ptmxmode", c"666"), (c"mode", c"600")]),
            };
            mounts.insert(Path::new(folder), mount);
        }
        mounts.iter().for_each(|(folder, &mount)| script.attach_at(mount, folder));
        self.restore_entries(&mut script, mounts, &sources);

        self.cover_exclusions(&mut script, covers, masks)?;
        Ok(script)
    }

    fn new_shm(&self, script: &mut Script) -> Mount {
        /// An empty file takes about this much of the kernel's memory.
        const BYTES_A_FILE: u64 = 1024;
        let number = |value: u64| CString::new(value.max(16).to_string()).unwrap_or_default();
        let sizes = self
            .shm_bytes
            .map(|bytes| [(c"size", number(bytes)), (c"nr_inodes", number(bytes / BYTES_A_FILE))]);
        let sizes = sizes.iter().flatten().map(|(key, value)| (*key, &**value));
        script.new_filesystem(c"tmpfs", &Vec::from_iter(sizes.chain([(c"mode", c"1777")])))
    }

    fn cover_exclusions(&self, script: &mut Script, covers: &Covers, masks: Mount) -> Result<()> {
        let visible = Vec::from_iter(covers.by_path.iter().filter(|(path, _)| !self.hides(path)));
        if visible.is_empty() {
            return Ok(());
        }
        let paths = Vec::from_iter(visible.iter().map(|(path, _)| path.as_path()));
        let guard = Guard::new(&paths, &Vec::from_iter(covers.links.iter().map(PathBuf::as_path)))?;
        let mut mounts = Vec::new();
        for (path, &cover) in visible {
            let doing = || format!("cannot exclude {}", text::path(path));
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let file = open(path, flags, Mode::empty()).doing(doing())?;
            let id = FileId::of(&file).doing(doing())?;
            // A link that has just taken a file's place leads somewhere that has no cover.
            if fd::is(&file, SFlag::S_IFLNK) != covers.links.contains(path) {
                return Err(nix::Error::ESTALE).doing(doing());
            }
            let mount = match cover {
                Cover::Mask => script.copy_mask(masks, fd::is(&file, SFlag::S_IFDIR)),
                _ => script.copy_tree(path, id, cover == Cover::Pin),
            };
            script.attach_over(mount, path, id);
            mounts.push(mount);
        }
        script.guard(guard, mounts);
        Ok(())
    }

    /// The way to each entry is a read-only tmpfs. So a write beside a grant fails, as it does
    /// elsewhere, and does not vanish into the private folder.
    fn restore_entries<'a>(
        &'a self,
        script: &mut Script,
        mut mounts: BTreeMap<&'a Path, Mount>,
        sources: &BTreeMap<&PathBuf, (Mount, FileId)>,
    ) {
        let mut passages = Vec::new();
        for (path, entry) in &self.entries {
            let source = sources.get(path).copied();
            if let Some((source, id)) = source
                && path.parent().is_some_and(|folder| !self.hides(folder))
            {
                script.attach_over(source, path, id);
                continue;
            }
            let within = |step| Some((*mounts.get(step)?, path.strip_prefix(step).ok()?));
            let Some((parent, name)) = path.ancestors().find_map(within) else { continue };
            match entry {
                Entry::Link { target } => script.make_link(parent, name, target),
                Entry::Bound { is_dir: false, .. } => script.make_file(parent, name),
                Entry::Bound { .. } => script.make_folder(parent, name, PASSAGE),
                Entry::Folder { mode } if passages.contains(&parent) => {
                    script.make_folder(parent, name, *mode);
                }
                Entry::Folder { mode } => {
                    script.make_folder(parent, name, PASSAGE);
                    let mode = if *mode == PASSAGE { c"111" } else { c"555" };
                    let passage = script.new_filesystem(c"tmpfs", &[(c"mode", mode)]);
                    script.attach_within(passage, parent, name);
                    mounts.insert(path, passage);
                    passages.push(passage);
                }
            }
            if let Some((source, _)) = source {
                script.attach_within(source, parent, name);
            }
        }
        passages.into_iter().for_each(|passage| script.seal(passage));
    }
}

/// Beneath a private folder Landlock allows everything. A read-only mount then stops writes to
/// files and folders, but not to a FIFO or a device, and nothing stops reading.
fn can_be_bound(area: &Area, all: &[Area]) -> bool {
    match area.access {
        Access::Write => true,
        Access::List => covers(all.iter().filter(|it| it.access != Access::List), &area.path),
        _ => area.is_dir || area.file().is_ok_and(|file| fd::is(file, SFlag::S_IFREG)),
    }
}

fn is_linked(area: &Area) -> bool {
    area.held.as_ref().is_none_or(|file| fstat(file).is_ok_and(|stat| stat.st_nlink > 0))
}

/// What to mask in `/proc`, where Landlock must allow everything for the sake of the folders that
/// come and go. None if the host's own shows nothing but processes.
fn unlisted_in_proc(areas: &[Area], has_own_network: bool) -> Option<Vec<(OsString, bool)>> {
    let is_process = |name: &OsString| name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    // The kernel lists the processes last.
    let entries = std::fs::read_dir("/proc").ok()?.flatten();
    let entries = entries.take_while(|entry| !is_process(&entry.file_name()));
    let mut names: BTreeSet<(OsString, bool)> = entries
        .map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
        .filter(|(name, _)| !PROC_LINKS.iter().any(|link| name == link))
        .collect();
    if names.is_empty() {
        return None;
    }
    let readable = || areas.iter().filter(|area| area.access != Access::List);
    names.retain(|(name, _)| {
        !readable().any(|it| overlap(&it.path, &Path::new("/proc").join(name)))
    });
    let mut granted = readable().filter(|area| area.basis == Basis::Policy);
    if !has_own_network && !granted.any(|area| overlap(&area.path, "/proc/sys/net".as_ref())) {
        // The host's network has keys among its settings.
        names.insert(("sys/net".into(), true));
    }
    Some(names.into_iter().collect())
}
