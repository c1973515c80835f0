//! The steps that build a view. The host writes them down, and the view's init takes them.
//!
//! Init shares the host's memory, so a step may not allocate: all that it needs is prepared here.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::libc;
use rustix::fs::{CWD, FileType, Mode, OFlags, mkdirat, mknodat, openat, symlinkat};
use rustix::io::{Errno, Result};
use rustix::mount::*;
use rustix::net::{AddressFamily, SocketType};

use super::guard::Guard;
use crate::base::text;
use crate::confine::sys::identity::FileId;
use crate::confine::sys::raw::syscall;

const MASK_FILE: &CStr = c"file";
const MASK_FOLDER: &CStr = c"folder";
const FROM_DESCRIPTOR: MoveMountFlags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);

/// A mount that an earlier step makes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mount(usize);

/// Init's descriptor for each [`Mount`].
pub(super) struct Mounts(Vec<AtomicI32>);

impl Mounts {
    pub fn get(&self, mount: Mount) -> BorrowedFd<'_> {
        // SAFETY: an earlier step has stored a descriptor there, and init closes none of them.
        unsafe { BorrowedFd::borrow_raw(self.0[mount.0].load(Relaxed)) }
    }
}

type Action = dyn Fn(&Mounts) -> Result<()> + Send + Sync;

pub(super) struct Step {
    /// What it does, to follow "cannot".
    pub description: String,
    pub take: Box<Action>,
}

pub(super) struct Script {
    pub steps: Vec<Step>,
    pub mounts: Mounts,
    pub guard: Option<Arc<Guard>>,
    /// The host's descriptors that init needs.
    pub kept: Vec<RawFd>,
    /// The kernel allows a new `/proc` only if it treats access times as the host's does.
    proc_access_times: MountAttrFlags,
    /// How many of the first steps depend on the machine alone, and not on the policy's paths.
    pub generic_steps: usize,
}

impl Script {
    /// If `follows_host`, what the host mounts later shows too, as an automounter needs. Nothing ever
    /// goes the other way.
    pub fn new(follows_host: bool) -> Self {
        let (steps, guard, kept, generic_steps) = Default::default();
        let mut script = Self {
            steps,
            mounts: Mounts(Vec::new()),
            guard,
            kept,
            generic_steps,
            proc_access_times: access_times_of_proc(),
        };
        let propagation = if follows_host {
            MountPropagationFlags::DOWNSTREAM
        } else {
            MountPropagationFlags::PRIVATE
        };
        script.step("mount anything".into(), move |_| {
            mount_change(c"/", propagation | MountPropagationFlags::REC)
        });
        script
    }

    fn step(
        &mut self,
        description: String,
        take: impl Fn(&Mounts) -> Result<()> + Send + Sync + 'static,
    ) {
        self.steps.push(Step { description, take: Box::new(take) });
    }

    fn mount(
        &mut self,
        description: String,
        make: impl Fn(&Mounts) -> Result<OwnedFd> + Send + Sync + 'static,
    ) -> Mount {
        let index = self.mounts.0.len();
        self.mounts.0.push(AtomicI32::new(-1));
        self.step(description, move |mounts| {
            make(mounts).map(|made| mounts.0[index].store(made.into_raw_fd(), Relaxed))
        });
        Mount(index)
    }

    /// A detached mount that the host holds until init has started.
    pub fn adopt(&mut self, mount: &OwnedFd) -> Mount {
        self.kept.push(mount.as_raw_fd());
        self.mounts.0.push(mount.as_raw_fd().into());
        Mount(self.mounts.0.len() - 1)
    }

    pub fn new_filesystem(
        &mut self,
        kind: &'static CStr,
        options: &[(&'static CStr, &CStr)],
    ) -> Mount {
        let options =
            Vec::from_iter(options.iter().map(|&(key, value)| (key, CString::from(value))));
        let access_times = self.proc_access_times;
        self.mount(format!("mount a {}", kind.to_string_lossy()), move |_| {
            let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
            options
                .iter()
                .try_for_each(|(key, value)| fsconfig_set_string(&context, *key, &**value))?;
            fsconfig_create(&context)?;
            let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
            if kind == c"proc" {
                attributes |= access_times;
            }
            attributes.set(MountAttrFlags::MOUNT_ATTR_NODEV, kind != c"devpts");
            attributes.set(MountAttrFlags::MOUNT_ATTR_NOEXEC, kind != c"tmpfs");
            fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
        })
    }

    /// A copy of the mounts at `path`, which must be the file `id`.
    pub fn copy_tree(&mut self, path: &Path, id: FileId, is_writable: bool) -> Mount {
        let name = c_path(path);
        self.mount(format!("bind {}", text::path(path)), move |_| {
            let flags = COPY | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
            let tree = open_tree(hold(&name, id)?, c"", flags)?;
            if !is_writable {
                make_read_only(tree.as_fd(), libc::AT_RECURSIVE)?;
            }
            Ok(tree)
        })
    }

    /// Makes one mount read-only, but not those beneath it.
    pub fn seal(&mut self, mount: Mount) {
        self.step("seal a mount".into(), move |mounts| make_read_only(mounts.get(mount), 0));
    }

    /// For one of the system's own folders, whose name can be trusted.
    pub fn attach_at(&mut self, mount: Mount, folder: &Path) {
        let name = c_path(folder);
        self.step(format!("replace {}", text::path(folder)), move |mounts| {
            move_mount(mounts.get(mount), c"", CWD, &*name, FROM_DESCRIPTOR)
        });
    }

    pub fn attach_within(&mut self, mount: Mount, parent: Mount, path: &Path) {
        let name = c_path(path);
        self.step(format!("mount on {}", text::path(path)), move |mounts| {
            move_mount(mounts.get(mount), c"", mounts.get(parent), &*name, FROM_DESCRIPTOR)
        });
    }

    /// `path` must be the file `id`.
    pub fn attach_over(&mut self, mount: Mount, path: &Path, id: FileId) {
        let name = c_path(path);
        self.step(format!("mount on {}", text::path(path)), move |mounts| {
            let flags = FROM_DESCRIPTOR | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            move_mount(mounts.get(mount), c"", hold(&name, id)?, c"", flags)
        });
    }

    /// `covers` are the mounts at the paths that `guard` was made for, in the same order.
    pub fn guard(&mut self, guard: Guard, covers: Vec<Mount>) {
        self.kept.extend(guard.descriptors());
        let guard = self.guard.insert(guard.into()).clone();
        self.step("identify the exclusions' mounts".into(), move |mounts| {
            covers
                .iter()
                .enumerate()
                .try_for_each(|(index, &it)| guard.expect(index, mounts.get(it)))
        });
    }

    pub fn make_folder(&mut self, parent: Mount, path: &Path, mode: u32) {
        self.make(parent, path, move |parent, name| mkdirat(parent, name, Mode::from(mode)));
    }

    pub fn make_file(&mut self, parent: Mount, path: &Path) {
        self.make(parent, path, |parent, name| {
            mknodat(parent, name, FileType::RegularFile, Mode::empty(), 0)
        });
    }

    pub fn make_link(&mut self, parent: Mount, path: &Path, target: &Path) {
        let target = c_path(target);
        self.make(parent, path, move |parent, name| symlinkat(&*target, parent, name));
    }

    fn make(
        &mut self,
        parent: Mount,
        path: &Path,
        make: impl Fn(BorrowedFd<'_>, &CStr) -> Result<()> + Send + Sync + 'static,
    ) {
        let name = c_path(path);
        self.step(format!("make {}", text::path(path)), move |all| {
            match make(all.get(parent), &name) {
                // An earlier view of the same private folder has left it there.
                Err(Errno::EXIST) => Ok(()),
                made => made,
            }
        });
    }

    /// A filesystem with an empty file and an empty folder that nobody may open. Only a mount that
    /// is attached can be copied, so it lies on `/proc`, which is about to be replaced.
    pub fn masks(&mut self) -> Mount {
        let masks = self.new_filesystem(c"tmpfs", &[]);
        self.step("make the masks".into(), move |mounts| {
            mknodat(mounts.get(masks), MASK_FILE, FileType::RegularFile, Mode::empty(), 0)?;
            mkdirat(mounts.get(masks), MASK_FOLDER, Mode::empty())
        });
        self.seal(masks);
        self.attach_at(masks, "/proc".as_ref());
        masks
    }

    pub fn copy_mask(&mut self, masks: Mount, is_dir: bool) -> Mount {
        self.mount("copy a mask".into(), move |mounts| mask(mounts.get(masks), is_dir))
    }

    /// The new `/proc` shows a process only to those that may trace it, which Landlock limits to
    /// its own family. So it hides init, whose command line and memory are the host's.
    ///
    /// `masked` has names in it, and whether each is a folder. With none, it has only processes.
    pub fn replace_proc(&mut self, masks: Mount, masked: Option<Vec<(OsString, bool)>>) {
        let mut options = vec![(c"hidepid", c"ptraceable")];
        options.extend(masked.is_none().then_some((c"subset", c"pid")));
        let proc = self.new_filesystem(c"proc", &options);
        self.attach_at(proc, "/proc".as_ref());
        let masked = masked.into_iter().flatten();
        let masked = Vec::from_iter(masked.map(|(name, is_dir)| (c_path(name.as_ref()), is_dir)));
        self.step("mask parts of /proc".into(), move |mounts| {
            masked.iter().try_for_each(|(name, is_dir)| {
                let mask = mask(mounts.get(masks), *is_dir)?;
                match move_mount(mask, c"", mounts.get(proc), &**name, FROM_DESCRIPTOR) {
                    Err(Errno::NOENT) => Ok(()),
                    masked => masked,
                }
            })
        });
        self.generic_steps = self.steps.len();
    }

    pub fn start_loopback(&mut self) {
        self.step("start a loopback interface".into(), |_| {
            let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
            // A `struct ifreq`: the interface's name in 16 bytes, and then its flags.
            let mut request = [0u8; size_of::<libc::ifreq>()];
            request[..2].copy_from_slice(b"lo");
            request[libc::IFNAMSIZ] = libc::IFF_UP as u8;
            let socket = socket.as_raw_fd() as usize;
            let arguments = [socket, libc::SIOCSIFFLAGS as usize, request.as_mut_ptr() as usize];
            // SAFETY: the request is as long as the struct that the call takes.
            checked(unsafe { syscall(libc::SYS_ioctl, arguments) })
        });
        self.generic_steps = self.steps.len();
    }
}

fn access_times_of_proc() -> MountAttrFlags {
    // With no `/proc` to ask, the mount fails anyway.
    let flags = rustix::fs::statfs("/proc").map_or(0, |it| it.f_flags as libc::c_ulong);
    let mut attributes = match flags {
        _ if flags & libc::ST_NOATIME != 0 => MountAttrFlags::MOUNT_ATTR_NOATIME,
        _ if flags & libc::ST_RELATIME != 0 => MountAttrFlags::MOUNT_ATTR_RELATIME,
        _ => MountAttrFlags::MOUNT_ATTR_STRICTATIME,
    };
    attributes.set(MountAttrFlags::MOUNT_ATTR_NODIRATIME, flags & libc::ST_NODIRATIME != 0);
    attributes
}

/// A path from the kernel has no NUL. An empty one would make its step fail.
fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

fn mask(masks: BorrowedFd<'_>, is_dir: bool) -> Result<OwnedFd> {
    open_tree(masks, if is_dir { MASK_FOLDER } else { MASK_FILE }, COPY)
}

fn look_at(path: &CStr) -> Result<OwnedFd> {
    openat(CWD, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// What `path` names, unless something has been swapped in since the host looked.
fn hold(path: &CStr, id: FileId) -> Result<OwnedFd> {
    let found = look_at(path)?;
    if FileId::of(&found) == Ok(id) { Ok(found) } else { Err(Errno::STALE) }
}

/// It also stops following the host's mounts, since a new one would be writable.
fn make_read_only(mount: BorrowedFd<'_>, flags: libc::c_int) -> Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let arguments = [
        mount.as_raw_fd() as usize,
        c"".as_ptr() as usize,
        (libc::AT_EMPTY_PATH | flags) as usize,
        &raw const change as usize,
        size_of_val(&change),
    ];
    // SAFETY: the call reads the empty path and that struct.
    checked(unsafe { syscall(libc::SYS_mount_setattr, arguments) })
}

fn checked(result: nix::Result<usize>) -> Result<()> {
    result.map(drop).map_err(|errno| Errno::from_raw_os_error(errno as i32))
}
