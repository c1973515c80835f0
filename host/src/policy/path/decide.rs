//! The verdict on a path, whether it comes from WASI, a loader, a stream or `check`.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags, statat};
use rustix::io::Errno;

use super::excluded::{Excluded, unknown_exclusions};
use super::grant::bytes;
use super::place::{Found, Place, pin_beneath};
use super::readings::{Choice, Reading};
use super::request::{Operation, PathRequest, Start};
use super::tree::names;
use super::walk::{End, Exit};
use crate::base::{fd, text};
use crate::policy::{Access, Decision, PathGrant, Policy, Resolved, real_path};

pub(crate) struct PathRuling {
    pub decision: Decision,
    /// What was needed in the end: a folder or a file's size is there for whoever may list it.
    pub access: Access,
    /// True if the path was taken for an absolute one whose leading slash had been removed.
    pub adds_slash: bool,
    pub outcome: Result<Place, Refusal>,
}

pub(crate) struct Refusal {
    /// The error for the guest. It never depends on what exists outside the grants.
    pub errno: Errno,
    /// What was meant on the host, if an approval could allow it.
    pub host_path: Option<PathBuf>,
    /// True for an ungranted folder that leads to a grant, so it is no secret that it exists.
    pub is_on_the_way: bool,
}

impl Policy {
    pub(crate) fn decide_path(&self, request: &PathRequest<'_>) -> PathRuling {
        self.0.path(request)
    }

    /// The verdict on a real path, with nothing looked up. It serves files that are already open.
    pub(crate) fn decide_real(&self, access: Access, real: &Path) -> Decision {
        let grant = self.0.nearest_grant(access, real, true);
        match (self.0.exclusion_denial(access, real), grant) {
            (Some(denial), _) => denial,
            (None, Some(grant)) => Decision::allow(&grant.origin),
            (None, None) => no_grant(access).granted_by(flag(access, real, real)),
        }
    }

    /// Finds a real path that no grant covers, for an approval. It follows no link, since one could
    /// have appeared while the question was open. None if an exclusion forbids the request.
    pub(crate) fn locate_approved(&self, request: &PathRequest<'_>, real: &Path) -> Option<Place> {
        let look = || {
            let root = fd::pin(Path::new("/")).or(Err(Errno::MFILE))?;
            let parent = real.parent().unwrap_or(real).strip_prefix("/").or(Err(Errno::INVAL))?;
            let folder = pin_beneath(root, parent, OFlags::DIRECTORY)?.into();
            let name = real.file_name().unwrap_or(".".as_ref()).to_owned();
            let stat = statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).ok();
            Ok(Found::Entry { folder, name, stat })
        };
        let place = Place {
            found: look().unwrap_or_else(Found::Unreachable),
            real: real.into(),
            must_be_folder: false,
            excluded: self.0.excluded_now().ok()?,
            sees_renamed: true,
        };
        // Another name for an excluded file or folder must not get round it.
        let own_name = |path: &Path| {
            let known = place.excluded.own_name(path, &rustix::fs::lstat(path).ok()?)?;
            Some(known.iter().chain(real.strip_prefix(path).ok()?).collect::<PathBuf>())
        };
        let mut names = real.ancestors().filter_map(own_name).chain([real.into()]);
        let is_allowed = names
            .all(|name| place.excluded.forbidding(request, &name, place.stat().ok()).is_none());
        is_allowed.then_some(place)
    }
}

impl Resolved {
    pub fn path(&self, request: &PathRequest<'_>) -> PathRuling {
        let excluded = match self.excluded_now() {
            Ok(excluded) => excluded,
            Err(error) => {
                let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
                return PathRuling::undecided(request, unknown_exclusions(&error), errno);
            }
        };
        let (best, other) = match self.choose_reading(&excluded, request) {
            Choice::Best(best, other) => (best, other),
            Choice::Ambiguous(a, b) => {
                let (a, b) = (text::path(&a), text::path(&b));
                // The guest may hear the reason, but not the remedy.
                let decision = Decision::deny("it could mean two files, and both are granted")
                    .granted_by(format!("a grant on only one of {a} and {b}"));
                return PathRuling::undecided(request, decision, Errno::PERM);
            }
        };
        let Some(other) = other else { return self.judge(&excluded, best, request) };
        self.warn_of_doubtful_write(&best, &other, request);
        // Where the guest will find nothing anyway, the operator is told of the file that is there.
        if let Some(errno) = fruitless(&best, request)
            && self.is_likelier(&other, &best, request)
        {
            let mut ruling = self.judge(&excluded, other, request);
            if let Err(refusal) = &mut ruling.outcome {
                refusal.errno = errno;
            }
            return ruling;
        }
        self.judge(&excluded, best, request)
    }

    /// If the folders of both readings exist, nothing tells in which the guest meant to write.
    fn warn_of_doubtful_write(&self, best: &Reading, other: &Reading, request: &PathRequest<'_>) {
        if request.operation.may_create()
            && let (Some(taken), Some(left)) =
                (best.usable_place(request), other.usable_place(request))
            && taken.real != left.real
            && !left.real.parent().is_some_and(is_root)
        {
            self.warnings.doubtful_write.call_once(|| {
                tracing::warn!(
                    "writing {}, but the guest's path could also mean {}: its C library drops a leading slash",
                    text::path(&taken.real),
                    text::path(&left.real)
                );
            });
        }
    }

    /// Whether `other` names an ungranted file that exists. This looks outside the grants, so it may
    /// choose only between two readings that fail alike.
    fn is_likelier(&self, other: &Reading, best: &Reading, request: &PathRequest<'_>) -> bool {
        let host_path = |reading: &Reading| match &reading.end {
            End::Outside { host_path, exit: Exit::NeverInside } => host_path.clone(),
            End::Excluded(real) => Some(real.clone()),
            End::Inside(place) if self.grant_for(request.access, place).is_none() => {
                Some(place.real.clone())
            }
            _ => None,
        };
        let exists = |path: PathBuf| match request.operation.may_create() {
            true => path.parent().is_some_and(Path::exists),
            false => path.symlink_metadata().is_ok(),
        };
        // A miss in a grant is routine, and no try at the root, if the path is a single name or the
        // guest is making folders, which it tries from the deepest up.
        let is_routine = other.adds_slash
            && matches!(best.end, End::Inside(_))
            && (names(bytes(request.path)).count() == 1
                || request.operation == Operation::MakeFolder);
        !best.is_renamed
            && !is_routine
            && host_path(other).is_some_and(exists)
            && !host_path(best).is_some_and(exists)
    }

    fn judge(
        &self,
        excluded: &Excluded,
        reading: Reading,
        request: &PathRequest<'_>,
    ) -> PathRuling {
        let Reading { end, adds_slash, .. } = reading;
        let typed = || match request.start {
            Start::Folder(folder) => folder.name.join(request.path),
            _ if adds_slash => Path::new("/").join(request.path),
            _ => request.path.into(),
        };
        let access = self.access_needed(&end, request);
        let (decision, outcome) = match end {
            End::Inside(place) => self.judge_inside(place, access, request, typed),
            End::Excluded(real) => {
                let denial = excluded.denial(Access::Read, &real);
                let mut denial = denial.unwrap_or_else(|| no_grant(access));
                denial.is_probe = !request.operation.may_create()
                    && rustix::fs::lstat(&real).is_err_and(|errno| errno == Errno::NOENT);
                (denial, Err(Refusal::new(Errno::PERM, None)))
            }
            End::OnTheWay => {
                let host_path = self.cwd.join(typed());
                let decision = no_grant(access).granted_by(flag(access, &typed(), &host_path));
                let refusal = Refusal::new(Errno::PERM, Some(host_path));
                (decision, Err(Refusal { is_on_the_way: true, ..refusal }))
            }
            End::Outside { host_path, exit } => {
                let (mut decision, needed) = self.explain_exit(&exit, access);
                if let Some(host_path) = &host_path {
                    // The guest's own spelling is a flag's too, unless it goes through a new name.
                    let typed = typed();
                    let is_usable = real_path(&self.cwd.join(&typed)) == real_path(host_path);
                    let shown = if is_usable { &typed } else { host_path };
                    decision = decision.granted_by(flag(needed, shown, host_path));
                    decision.is_probe =
                        !request.operation.may_create() && host_path.symlink_metadata().is_err();
                }
                let errno = if exit == Exit::NeverInside { Errno::NOENT } else { Errno::PERM };
                (decision, Err(Refusal::new(errno, host_path)))
            }
        };
        PathRuling { decision, access, adds_slash, outcome }
    }

    fn access_needed(&self, end: &End, request: &PathRequest<'_>) -> Access {
        let only_looks = request.operation.only_looks();
        if request.access != Access::List || request.operation == Operation::List {
            return request.access;
        }
        // Asked of a file, "list" would puzzle: it is reported as a read wherever that says the same.
        match end {
            End::Inside(place) if place.is_folder() => Access::List,
            End::Inside(place) if only_looks && self.grant_for(Access::Read, place).is_none() => {
                Access::List
            }
            End::Outside { host_path: Some(path), .. } if path.is_dir() => Access::List,
            End::OnTheWay => Access::List,
            _ => Access::Read,
        }
    }

    fn judge_inside(
        &self,
        place: Place,
        access: Access,
        request: &PathRequest<'_>,
        typed: impl Fn() -> PathBuf,
    ) -> (Decision, Result<Place, Refusal>) {
        let needed = PathRequest { access, ..*request };
        if let Some(denial) = place.excluded.forbidding(&needed, &place.real, place.stat().ok()) {
            return (denial, Err(Refusal::new(Errno::PERM, None)));
        }
        if let Some(grant) = self.grant_for(access, &place) {
            self.warn_if_replaced(grant, &place);
            return (Decision::allow(&grant.origin), Ok(place));
        }
        let missing = place.stat().err();
        let missing = missing.filter(|_| !(request.operation.may_create() && place.is_vacant()));
        let typed = typed();
        let shown =
            if self.cwd.join(&typed).starts_with(&place.real) { &typed } else { &place.real };
        let mut denial = no_grant(access).granted_by(flag(access, shown, &place.real));
        denial.is_probe = matches!(missing, Some(Errno::NOENT | Errno::NOTDIR))
            && !request.operation.may_create();
        (denial, Err(Refusal::new(missing.unwrap_or(Errno::PERM), Some(place.real))))
    }

    /// An editor that saves by renaming leaves a grant on one file with the old one.
    fn warn_if_replaced(&self, grant: &PathGrant, place: &Place) {
        if !grant.is_dir && place.stat().is_ok_and(|stat| stat.st_nlink == 0) {
            self.warnings.replaced_file.call_once(|| {
                tracing::warn!(
                    "{} was replaced or removed during the run, and the guest still gets the old file: grant its folder",
                    text::path(&grant.name)
                );
            });
        }
    }

    /// The denial, and the access that a new grant should give.
    fn explain_exit(&self, exit: &Exit, access: Access) -> (Decision, Access) {
        let (reason, last_inside) = match exit {
            Exit::NeverInside => return (no_grant(access), access),
            Exit::DotDot(real) => ("`..` leaves the granted folder", real),
            Exit::Link(real) => ("a link leads outside every grant", real),
        };
        match self.nearest_grant(access, last_inside, true) {
            // With a read grant the file would load, but quietly stop being mapped.
            Some(left) if left.access == Access::Map => {
                (Decision::deny(reason).by(&left.origin), Access::Map)
            }
            Some(left) => (Decision::deny(reason).by(&left.origin), access),
            None => (no_grant(access), access),
        }
    }

    pub(super) fn grant_for(&self, access: Access, place: &Place) -> Option<&PathGrant> {
        self.nearest_grant(access, &place.real, place.sees_renamed)
    }
}

impl PathRuling {
    /// The refusal of a path whose file could not be told.
    fn undecided(request: &PathRequest<'_>, decision: Decision, errno: Errno) -> Self {
        let only_asks_to_list =
            request.access == Access::List && request.operation != Operation::List;
        let access = if only_asks_to_list { Access::Read } else { request.access };
        Self { decision, access, adds_slash: false, outcome: Err(Refusal::new(errno, None)) }
    }
}

impl Refusal {
    fn new(errno: Errno, host_path: Option<PathBuf>) -> Self {
        Self { errno, host_path, is_on_the_way: false }
    }
}

fn is_root(path: &Path) -> bool {
    path.parent().is_none()
}

/// The error that the guest gets from `reading`, if there is nothing there to use.
fn fruitless(reading: &Reading, request: &PathRequest<'_>) -> Option<Errno> {
    match &reading.end {
        End::Inside(place) if place.is_vacant() && request.operation.may_create() => None,
        End::Inside(place) => place.stat().err(),
        End::Outside { exit: Exit::NeverInside, .. } => Some(Errno::NOENT),
        _ => None,
    }
}

fn no_grant(access: Access) -> Decision {
    Decision::deny(format!("no {} grant covers it", access.name()))
}

/// The flag that grants `shown`, which is `host_path` on the host.
fn flag(access: Access, shown: &Path, host_path: &Path) -> String {
    // What is yet to be created cannot be granted by itself, so its nearest folder is named.
    let missing = host_path.ancestors().take_while(|path| !path.exists()).count();
    let grantable = shown.ancestors().nth(if access == Access::Write { missing } else { 0 });
    let grantable = grantable.filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."));
    format!("--allow-{} {}", access.name(), text::path(grantable))
}
