//! All that confines the children of one rule.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{SFlag, fstat};
use nix::unistd::{Whence, lseek};

use super::landlock::{Area, Basis, Reach, Standing};
use super::scratch::Scratch;
use super::seccomp::rules::{Network, Setting};
use super::sys::procfs::is_in_proc;
use super::view::View;
use super::view::covers::Covers;
use super::{family, support::Confinement};
use crate::base::error::{Doing, Error, Result, fail};
use crate::base::fd;
use crate::policy::{Access, Policy, PrivateView, Rule};

const NO_TEMP_DIR: &str = "cannot make a TMPDIR for children";

pub(crate) struct Jail {
    /// It goes first, since it has mounts in the folders below.
    pub view: Option<View>,
    /// Why there is no view, unless none was wanted.
    pub lack_of_view: Option<Error>,
    /// None if children are not confined.
    walls: Option<Walls>,
    pub(super) temp: Scratch,
    /// Where `temp` was made.
    pub temp_dir: PathBuf,
}

struct Walls {
    setting: Setting,
    reach: Reach,
    ruleset: Arc<OwnedFd>,
    covers: Covers,
}

impl Jail {
    /// Its private folders are made in `scratch`. With a connector, its processes may make TCP sockets.
    pub fn new(
        policy: &Policy,
        rule: &Rule,
        scratch: &Scratch,
        has_connector: bool,
    ) -> Result<Self> {
        let temp = scratch.subfolder().doing(NO_TEMP_DIR)?;
        let temp_dir = temp.location().doing(NO_TEMP_DIR)?;
        let mut jail = Self { view: None, lack_of_view: None, walls: None, temp, temp_dir };
        if !policy.confines_children() {
            return Ok(jail);
        }
        let abi = Confinement::probe().usable_abi(policy)?;

        let granted = policy.child_paths(rule).map(Area::granted);
        let system = policy.system_paths(rule).map(Area::system);
        let mut areas: Vec<Area> = granted.chain(system).collect();
        let covers = Covers::new(policy.exclusions(), &mut areas);
        areas.push(Area {
            access: Access::Write,
            basis: Basis::Private,
            path: jail.temp_dir.clone(),
            held: Some(jail.temp.folder.clone()),
            is_dir: true,
        });
        jail.try_view(policy, &covers, || View::new(policy, rule, &mut areas, &covers, scratch))?;

        let view = jail.view.as_ref();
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
            has_terminals: view.is_some_and(View::has_terminals),
            network,
            mark_resource: family::mark_resource()? as _,
        };
        let (reach, ruleset) = Reach::new(areas, abi, rule.network)?;
        jail.walls = Some(Walls { setting, reach, ruleset: ruleset.into(), covers });
        Ok(jail)
    }

    fn try_view(
        &mut self,
        policy: &Policy,
        covers: &Covers,
        make: impl FnOnce() -> Result<View, super::view::ViewError>,
    ) -> Result<()> {
        let setting = policy.wording().setting("private-view");
        if policy.private_view() == PrivateView::Off {
            return match &covers.required_by {
                Some(exclusion) => fail!(
                    Unsupported,
                    "an exclusion ({exclusion}) holds for children only in a private view, and {setting} is off"
                ),
                None => Ok(()),
            };
        }
        let failure = match make() {
            Ok(view) => {
                self.view = Some(view);
                return Ok(());
            }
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
        self.lack_of_view = Some(cause);
        Ok(())
    }

    /// None if children are not confined.
    pub(super) fn setting(&self) -> Option<&Setting> {
        self.walls.as_ref().map(|walls| &walls.setting)
    }

    /// Whether its view has ended, so that it can take no more children.
    pub fn has_ended(&self) -> bool {
        self.view.as_ref().is_some_and(View::has_ended)
    }

    /// Makes a child's streams fit to enter, and returns the Landlock ruleset for that child.
    pub fn admit(&self, streams: &mut [Arc<OwnedFd>; 3]) -> Result<Option<Arc<OwnedFd>>> {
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
                    *by_name = !fd::location(&**stream)
                        .is_ok_and(|path| path.to_string_lossy().starts_with("/memfd:"));
                }
                SFlag::S_IFCHR => *by_name = rustix::termios::isatty(&**stream),
                _ => {}
            }
        }
        let named = streams.iter().zip(by_name).filter(|(_, by_name)| *by_name);
        let named = Vec::from_iter(named.map(|(stream, _)| &**stream));
        if named.is_empty() {
            return Ok(Some(walls.ruleset.clone()));
        }
        Ok(Some(walls.reach.ruleset_with(&named)?.into()))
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
            // What the view's `/proc` is not to show is masked.
            return Standing { list: true, read: true, is_system: true, ..Standing::default() };
        }
        let judged = self.reach().zip(self.root().ok());
        judged.map(|(reach, root)| reach.standing(root, file)).unwrap_or_default()
    }
}
