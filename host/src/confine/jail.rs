//! All that confines the children of one rule.

use super::family::Family;
use super::sys::procfs::ProcessFolder;
use crate::base::lock::lock;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use std::env;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, SFlag, fstat};
use nix::unistd::{Whence, lseek};

use super::folders::PrivateFolders;
use super::landlock::{Area, Basis, Reach, Standing};
use super::memfds::HandedMemfds;
use super::seccomp::rules::{Network, Setting};
use super::sys::procfs::is_in_proc;
use super::sys::reap::Spent;
use super::view::View;
use super::view::covers::Covers;
use super::view::gateway::Gateway;
use super::{family, support::Confinement};
use crate::base::error::{Doing, Error, Result, fail};
use crate::base::fd;
use crate::policy::{Access, Exclusion, Policy, PrivateView, Rule};

const MAX_VIEW_TRIES: usize = 8;

pub(crate) struct Jail {
    /// It goes first, since it has mounts in the folders below.
    pub view: Option<View>,
    /// Why there is no view, unless none was wanted.
    pub lack_of_view: Option<Error>,
    /// None if children are not confined.
    walls: Option<Walls>,
    pub(super) folders: PrivateFolders,
    /// How its connections leave its view. With none, the broker swaps sockets instead.
    pub(super) gateway: Option<Gateway>,
    /// The policy's working directory.
    cwd: PathBuf,
    /// True once an approval has excluded something that its processes can reach.
    is_closed: AtomicBool,
    pub(super) handed_memfds: HandedMemfds,
    families: Mutex<Vec<Weak<Family>>>,
}

struct Walls {
    setting: Setting,
    reach: Reach,
    ruleset: Arc<OwnedFd>,
    covers: Covers,
}

impl Jail {
    /// With a connector, its processes may make TCP sockets. What its orphans use is added to `spent`.
    pub fn new(
        policy: &Policy,
        rule: &Rule,
        folders: PrivateFolders,
        has_connector: bool,
        spent: &Arc<Spent>,
    ) -> Result<Self> {
        // The folder may have been renamed under the host, which is then still in it.
        let cwd = Some(policy.cwd().to_owned()).filter(|cwd| cwd.exists());
        let cwd =
            cwd.map_or_else(env::current_dir, Ok).doing("cannot find the working directory")?;
        let (is_closed, handed_memfds, families) = Default::default();
        let mut jail = Self {
            view: None,
            lack_of_view: None,
            walls: None,
            gateway: None,
            folders,
            cwd,
            is_closed,
            handed_memfds,
            families,
        };
        if !policy.confines_children() {
            return Ok(jail);
        }
        let abi = Confinement::probe().usable_abi(policy)?;

        let granted = policy.child_paths(rule).map(Area::granted);
        let system = policy.system_paths(rule).map(Area::system);
        let (areas, covers) =
            jail.enclose(policy, rule, &Vec::from_iter(granted.chain(system)), spent)?;

        let view = jail.view.as_ref();
        let open = |view| Gateway::open(view, &jail.folders.provided, &covers);
        let gateway = view.filter(|view| has_connector && view.lends_descriptors).map(open);
        jail.gateway = gateway.transpose().doing("cannot lead a private view's network outside")?;
        let network = match (rule.network, view) {
            (true, Some(view)) if view.lends_descriptors => Network::Open,
            (true, _) => Network::OpenUnbrokered,
            (false, Some(_)) => Network::Own,
            (false, None) if has_connector => Network::Connector,
            (false, None) => Network::None,
        };
        let setting = Setting {
            abi,
            has_view: view.is_some(),
            network,
            mark_resource: family::mark_resource()? as _,
        };
        let (reach, ruleset) = Reach::new(areas, abi, rule.network)?;
        jail.walls = Some(Walls { setting, reach, ruleset: ruleset.into(), covers });
        Ok(jail)
    }

    /// Applies the exclusions to `granted`, and makes the view. Returns the areas that the jail has then.
    fn enclose(
        &mut self,
        policy: &Policy,
        rule: &Rule,
        granted: &[Area],
        spent: &Arc<Spent>,
    ) -> Result<(Vec<Area>, Covers)> {
        for _ in 0..MAX_VIEW_TRIES {
            let mut areas = granted.to_vec();
            let mut covers = Covers::new(policy.exclusions(), &mut areas)?;
            areas.push(Area {
                access: Access::Write,
                basis: Basis::Private,
                path: self.temp_dir().into(),
                held: Some(self.folders.temp.folder.clone()),
                is_dir: true,
            });
            areas.extend_from_slice(&self.folders.provided.areas);
            let make =
                || View::new(policy, rule, &mut areas, &covers, &self.folders, &self.cwd, spent);
            (self.view, self.lack_of_view) = Self::try_view(policy, &covers, make)?;
            // The view may have got a mount that the covers know nothing of.
            let has_changed = covers.mounts.take().map(|mut mounts| mounts.refresh()).transpose();
            if has_changed.doing("cannot read the list of mounts")? != Some(true) {
                self.folders.shm = None;
                return Ok((areas, covers));
            }
            self.folders.shm = self.view.take().and_then(|view| view.copy_of_shm());
        }
        fail!(Io, "cannot apply the exclusions, because the machine's mounts keep changing")
    }

    /// The view or, if one was wanted, the reason why children can do without.
    fn try_view(
        policy: &Policy,
        covers: &Covers,
        make: impl FnOnce() -> Result<View, super::view::ViewError>,
    ) -> Result<(Option<View>, Option<Error>)> {
        let setting = policy.wording().setting("private-view");
        if policy.private_view() == PrivateView::Off {
            return match &covers.required_by {
                Some(exclusion) => fail!(
                    Unsupported,
                    "an exclusion ({exclusion}) holds for children only in a private view, and {setting} is off"
                ),
                None => Ok((None, None)),
            };
        }
        let failure = match make() {
            Ok(view) => return Ok((Some(view), None)),
            Err(failure) => failure,
        };
        let cause = failure.error;
        if let Some(exclusion) = &covers.required_by {
            fail!(
                Unsupported,
                "an exclusion ({exclusion}) holds for children only in a private view: {cause}"
            );
        }
        if policy.private_view() == PrivateView::Require {
            fail!(Unsupported, "{setting} requires a private view: {cause}");
        }
        // A guest can cause other failures, and must not shed the mounts that way.
        if !failure.is_refusal && !covers.by_path.is_empty() {
            return Err(cause);
        }
        tracing::debug!("children get no private view: {cause}");
        Ok((None, Some(cause)))
    }

    /// None if children are not confined.
    pub(super) fn setting(&self) -> Option<&Setting> {
        self.walls.as_ref().map(|walls| &walls.setting)
    }

    /// Whether it can take more children.
    pub fn is_intact(&self) -> bool {
        !self.is_closed() && self.view.as_ref().is_none_or(View::is_intact)
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Whether `exclusions` would take anything from its processes. True if that cannot be told.
    pub fn reaches(&self, exclusions: &[Exclusion]) -> bool {
        let Some(walls) = &self.walls else { return false };
        let shared = walls.reach.areas().iter().filter(|area| area.basis != Basis::Private);
        let before = Vec::from_iter(shared.cloned());
        let mut after = before.clone();
        let Ok(covers) = Covers::new(exclusions, &mut after) else { return true };
        let access = |areas: &[Area]| Vec::from_iter(areas.iter().map(|area| area.access));
        access(&before) != access(&after) || !walls.covers.includes(&covers)
    }

    /// The device of its own `/dev/shm`, which a later jail may share, and the bytes in it.
    pub fn shm_usage(&self) -> Option<(u64, u64)> {
        let shm = self.view.as_ref()?.shm()?;
        let size = rustix::fs::fstatvfs(&shm).ok()?;
        Some((fstat(&shm).ok()?.st_dev, (size.f_blocks - size.f_bfree) * size.f_frsize))
    }

    /// Frees what its processes have left in memory, once they have been killed.
    pub fn free_memory(&self) {
        // A new view has new System V objects.
        self.close();
        if let Some(shm) = self.view.as_ref().and_then(View::shm)
            && let Err(errno) = super::scratch::empty(&shm)
        {
            tracing::warn!("cannot empty the children's /dev/shm: {errno}");
        }
    }

    pub fn temp_dir(&self) -> &Path {
        &self.folders.temp_dir
    }

    pub fn folders_for_successor(&self) -> Result<PrivateFolders> {
        self.folders.again(self.view.as_ref().and_then(View::copy_of_shm))
    }

    /// Where a child is to start, as the jail sees `dir`, or else the policy's working directory. None
    /// if it can stay where the host is, which it may not be allowed to enter anew.
    pub fn working_dir(&self, dir: Option<Arc<OwnedFd>>) -> nix::Result<Option<Arc<OwnedFd>>> {
        let found = match (&self.view, dir) {
            (Some(view), Some(dir)) => view.working_dir(&dir),
            (Some(view), None) => view.pin(&self.cwd),
            (None, Some(dir)) => return Ok(Some(dir)),
            (None, None) if env::current_dir().is_ok_and(|now| now == self.cwd) => return Ok(None),
            (None, None) => fd::pin(&self.cwd),
        };
        Ok(Some(found?.into()))
    }

    /// Whether `path` names something in one of its private folders.
    pub fn has_private(&self, path: &Path) -> bool {
        match &self.view {
            Some(view) if view.hides(path) => view.pin(path).is_ok(),
            _ => path.starts_with(self.temp_dir()) && path.exists(),
        }
    }

    /// Both sides of a new terminal: the master, and then the one for a child.
    pub fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let factory = match self.view.as_ref().filter(|view| view.has_own_terminals()) {
            Some(view) => view.pin("/dev/pts/ptmx".as_ref()),
            None => fd::pin("/dev/ptmx".as_ref()),
        };
        let master = fd::reopen(factory?, OFlag::O_RDWR)?;
        rustix::io::ioctl_fionbio(&master, false)?;
        unlockpt(&master)?;
        let peer = ioctl_tiocgptpeer(
            &master,
            OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
        )?;
        Ok((master, peer))
    }

    /// Takes note of a family that is about to start here, with the terminal that was made for it.
    pub fn welcome(&self, family: &Arc<Family>, terminal: Option<&OwnedFd>) -> nix::Result<()> {
        if let Some(terminal) = terminal {
            let _ = family.terminal.set(fd::pin(&fd::proc_path(terminal))?);
        }
        let mut families = lock(&self.families);
        families.retain(|known| known.strong_count() > 0);
        families.push(Arc::downgrade(family));
        Ok(())
    }

    /// Whether `process` is in one of its families. A child that has not become its program yet is not.
    pub(super) fn holds(&self, process: &ProcessFolder) -> nix::Result<bool> {
        let mark = family::mark_of(process)?;
        let families = lock(&self.families);
        Ok(families.iter().filter_map(Weak::upgrade).any(|it| it.bears(mark) && it.has_started()))
    }

    /// Makes a child's streams fit to enter, and returns the Landlock ruleset for that child.
    pub fn admit(
        &self,
        streams: &mut [Arc<OwnedFd>; 3],
        terminal: Option<&OwnedFd>,
    ) -> Result<Option<Arc<OwnedFd>>> {
        let Some(walls) = &self.walls else { return Ok(None) };
        let mut by_name = [false; 3];
        for (stream, by_name) in streams.iter_mut().zip(&mut by_name) {
            let stat = fstat(&**stream).doing("cannot pass on a stream")?;
            match fd::file_type(&stat) {
                SFlag::S_IFDIR if self.view.is_some() => {
                    fail!(InvalidArgument, "a child's stream cannot be a folder")
                }
                SFlag::S_IFREG => {
                    self.bring_under_covers(stream, &walls.covers)?;
                    // Landlock takes no rule for a memfd, and needs none.
                    *by_name = !self.handed_memfds.note_if_memfd(stream);
                }
                SFlag::S_IFCHR => *by_name = rustix::termios::isatty(&**stream),
                _ => {}
            }
        }
        let named = streams.iter().zip(by_name).filter(|(_, by_name)| *by_name);
        let named = Vec::from_iter(named.map(|(stream, _)| &**stream));
        if named.is_empty() && terminal.is_none() {
            return Ok(Some(walls.ruleset.clone()));
        }
        Ok(Some(walls.reach.ruleset_with(&named, terminal)?.into()))
    }

    /// Through `/dev/stdin`, a descriptor from the host's tree would bypass the mount over its file.
    fn bring_under_covers(&self, stream: &mut Arc<OwnedFd>, covers: &Covers) -> Result<()> {
        const DOING: &str = "cannot give a child an excluded file, so pipe it through the guest";
        let Some(view) = &self.view else { return Ok(()) };
        if covers.by_path.is_empty() || !covers.restricts(&fd::location(&**stream).doing(DOING)?) {
            return Ok(());
        }
        let mode = fd::status_flags(&**stream).doing(DOING)? & OFlag::O_ACCMODE;
        let covered = view.counterpart(stream).and_then(|file| fd::reopen(&file, mode));
        let covered = covered.or(Err(Errno::EACCES)).doing(DOING)?;
        let position = lseek(&**stream, 0, Whence::SeekCur).doing(DOING)?;
        lseek(&covered, position, Whence::SeekSet).doing(DOING)?;
        rustix::io::ioctl_fionbio(&covered, false).doing(DOING)?;
        *stream = covered.into();
        Ok(())
    }

    /// What its processes call `/`.
    pub(super) fn root(&self) -> nix::Result<OwnedFd> {
        match &self.view {
            Some(view) => view.pin(Path::new("/")),
            None => fd::pin(Path::new("/")),
        }
    }

    pub(super) fn reach(&self) -> Option<&Reach> {
        self.walls.as_ref().map(|walls| &walls.reach)
    }

    pub(super) fn standing(&self, file: &OwnedFd) -> Standing {
        if self.view.is_some() && is_in_proc(file) {
            return Standing::IN_OWN_PROC;
        }
        let judged = self.reach().zip(self.root().ok());
        judged.map(|(reach, root)| reach.standing(root, file)).unwrap_or_default()
    }

    /// The same for reporting alone: see [`Reach::standing_by_name`].
    pub(super) fn standing_by_name(&self, place: &Path, stat: &FileStat) -> nix::Result<Standing> {
        if self.view.is_some() && place.starts_with("/proc") {
            return Ok(Standing::IN_OWN_PROC);
        }
        let Some(reach) = self.reach() else { return Ok(Standing::default()) };
        reach.standing_by_name(self.view.as_ref().map(View::root), place, stat)
    }
}
