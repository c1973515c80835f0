//! Which file a guest means. A path can have several readings: a grant may be known as typed, by its
//! absolute path or by a new name, and a guest's libc drops the leading slash of an absolute path.

use std::path::{Path, PathBuf};

use smallvec::SmallVec;

use super::grant::{bytes, strip_name};
use super::place::{Folder, Found, identity};
use super::walk::{End, Exit, Walk};
use crate::policy::{Access, PathGrant, Resolved};

/// What a guest wants to do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Open,
    /// To open a file that need not exist yet.
    Create,
    MakeFolder,
    Stat,
    ReadLink,
    /// Of its times.
    Change,
    Remove,
    /// The old name and the new one.
    RenameFrom,
    RenameTo,
    /// The existing file, and the new name of a hard or symbolic link.
    LinkFrom,
    LinkTo,
    List,
}

impl Operation {
    /// As the audit log has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Create | Self::MakeFolder => "create",
            Self::Stat | Self::ReadLink => "stat",
            Self::Change => "change",
            Self::Remove => "remove",
            Self::RenameFrom | Self::RenameTo => "rename",
            Self::LinkFrom | Self::LinkTo => "link",
            Self::List => "list",
        }
    }

    pub(super) fn may_create(self) -> bool {
        matches!(self, Self::Create | Self::MakeFolder | Self::RenameTo | Self::LinkTo)
    }

    pub fn only_looks(self) -> bool {
        matches!(self, Self::Stat | Self::ReadLink)
    }

    /// Whether the name stops leading to what is there now.
    pub(super) fn displaces(self) -> bool {
        matches!(self, Self::Remove | Self::RenameFrom | Self::RenameTo)
    }
}

/// Where a path starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start<'a> {
    /// At the root if it begins with a slash, and otherwise at the working directory.
    Exact,
    /// The same, but a new name such as `/in` is also found without its slash.
    AsWritten,
    /// At either: the guest's libc has removed any leading slash.
    Unknown,
    Folder(&'a Folder),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PathRequest<'a> {
    pub access: Access,
    pub operation: Operation,
    pub start: Start<'a>,
    pub path: &'a Path,
    /// Whether a link at the end is followed.
    pub follow: bool,
}

impl<'a> PathRequest<'a> {
    /// To open `path` as a loader or a stream does.
    pub fn plain(access: Access, path: &'a Path) -> Self {
        let operation = match access {
            Access::Write => Operation::Create,
            Access::List => Operation::List,
            Access::Read | Access::Map | Access::Execute => Operation::Open,
        };
        Self { access, operation, start: Start::AsWritten, path, follow: true }
    }
}

pub(super) struct Reading {
    pub end: End,
    /// It takes a path with no leading slash for an absolute one.
    pub adds_slash: bool,
    pub is_renamed: bool,
    /// How many names were left after the grant's own. The fewest wins, as in a libc.
    distance: usize,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each call an allocation")]
pub(super) enum Choice {
    /// The best reading, and the best of those that start elsewhere.
    Best(Reading, Option<Reading>),
    /// The real paths of two different files that it could mean.
    Ambiguous(PathBuf, PathBuf),
}

/// A real path, and what to resolve from there.
struct Route<'a> {
    from: &'a Path,
    rest: &'a [u8],
    /// The grant at `from`, if the path names it by its new name.
    renamed: Option<&'a PathGrant>,
    distance: usize,
}

type Routes<'a> = SmallVec<[Route<'a>; 4]>;

impl Resolved {
    pub(super) fn choose_reading(&self, request: &PathRequest<'_>) -> Choice {
        let path = bytes(request.path);
        if let Start::Folder(folder) = request.start {
            let end = Walk::from_folder(self, folder, path).run(request.follow);
            return Choice::Best(
                Reading { end, adds_slash: false, is_renamed: false, distance: 0 },
                None,
            );
        }
        let is_absolute = request.path.has_root();
        let is_unknown = matches!(request.start, Start::Unknown);
        let finds_new_names = !matches!(request.start, Start::Exact);
        // A new name exists only for the guest, whose own working directory is the root.
        let by_name = self.routes(path, true, request).filter(|route| {
            is_absolute || is_unknown || finds_new_names && route.renamed.is_some()
        });
        let mut absolute = Routes::from_iter(by_name);
        let relative = match (!is_absolute).then(|| self.relative_reading(request)) {
            Some(Err((a, b))) => return Choice::Ambiguous(a, b),
            // The usual case: the file is there, and read from the root the path meets no grant.
            Some(Ok(Some(reading)))
                if absolute.is_empty()
                    && !names(path).any(|name| name == b"..")
                    && self.rank(&reading, request) == Rank::Exists =>
            {
                return Choice::Best(reading, None);
            }
            relative => relative.and_then(Result::ok).flatten(),
        };
        if is_absolute || is_unknown {
            absolute.push(Route::plain(Path::new("/"), path));
        }
        match (relative, self.best_of(absolute, !is_absolute, request)) {
            (_, Err((a, b))) => Choice::Ambiguous(a, b),
            (Some(a), Ok(Some(b))) => self.better_of(a, b, request),
            (a, Ok(b)) => Choice::Best(a.or(b).expect("each path has a plain route"), None),
        }
    }

    fn relative_reading(
        &self,
        request: &PathRequest<'_>,
    ) -> Result<Option<Reading>, (PathBuf, PathBuf)> {
        let path = bytes(request.path);
        let joined = [bytes(&self.cwd), b"/", path].concat();
        let mut routes = Routes::from_iter(self.routes(path, false, request));
        routes.extend(self.routes(&joined, true, request).filter(|it| it.renamed.is_none()));
        routes.push(Route::plain(&self.cwd, path));
        self.best_of(routes, false, request)
    }

    /// One for each spelling of a grant that `path` starts with.
    fn routes<'a>(
        &'a self,
        path: &'a [u8],
        absolute: bool,
        request: &PathRequest<'_>,
    ) -> impl Iterator<Item = Route<'a>> + use<'a> {
        let follow = request.follow;
        self.paths.iter().flat_map(move |grant| {
            let names = grant.spellings.iter().filter(move |name| name.has_root() == absolute);
            names.filter_map(move |name| strip_name(path, name)).map(move |rest| {
                // If the grant was typed as a link, an operation on links means the link itself.
                let gives_way = rest.is_empty() && !follow && !grant.is_renamed;
                let distance = if gives_way { usize::MAX - 1 } else { names_in(rest) };
                Route {
                    from: &grant.real,
                    rest,
                    renamed: grant.is_renamed.then_some(grant),
                    distance,
                }
            })
        })
    }

    fn best_of(
        &self,
        mut routes: Routes<'_>,
        adds_slash: bool,
        request: &PathRequest<'_>,
    ) -> Result<Option<Reading>, (PathBuf, PathBuf)> {
        routes.sort_by_key(|route| route.distance);
        let mut best: Option<Reading> = None;
        for (index, route) in routes.iter().enumerate() {
            if routes[..index].iter().any(|earlier| earlier.leads_like(route)) {
                continue;
            }
            let walk = match route.renamed {
                Some(grant) => Walk::from_renamed(self, grant, route.rest),
                None => Walk::new(self, route.from, route.rest),
            };
            let mut end = walk.run(request.follow);
            if matches!(end, End::Outside { exit: Exit::NeverInside, .. })
                && self.begins_a_name(request.path, adds_slash || request.path.has_root())
            {
                end = End::OnTheWay;
            }
            let (is_renamed, distance) = (route.renamed.is_some(), route.distance);
            let reading = Reading { end, adds_slash, is_renamed, distance };
            // A nearer name hides a farther one, as a mount does, wherever it can serve.
            let rank = |it: &Reading| self.rank(it, request).max(Rank::Creatable);
            match &best {
                Some(best) if best.distance == distance => clash(best, &reading)?,
                _ => {}
            }
            if best.as_ref().is_none_or(|best| rank(&reading) < rank(best)) {
                best = Some(reading);
            }
        }
        Ok(best)
    }

    /// Whether a grant's name starts with `path`. Its folders need not exist on the host.
    fn begins_a_name(&self, path: &Path, absolute: bool) -> bool {
        let begins = |name: &PathBuf| {
            let folder = if name.has_root() && !absolute { bytes(&self.cwd) } else { b"" };
            let mut parts = names(bytes(name));
            (name.has_root() || !absolute)
                && names(folder).chain(names(bytes(path))).all(|part| parts.next() == Some(part))
        };
        self.paths.iter().flat_map(|grant| &grant.spellings).any(begins)
    }

    fn better_of(&self, relative: Reading, absolute: Reading, request: &PathRequest<'_>) -> Choice {
        // `.` and `/` are one name to a libc. Refusing it would leave no way to list either.
        if names_in(bytes(request.path)) > 0
            && let Err((a, b)) = clash(&relative, &absolute)
        {
            return Choice::Ambiguous(a, b);
        }
        let order = |it: &Reading| (self.rank(it, request), it.distance);
        match order(&absolute) < order(&relative) {
            true => Choice::Best(absolute, Some(relative)),
            false => Choice::Best(relative, Some(absolute)),
        }
    }

    fn rank(&self, reading: &Reading, request: &PathRequest<'_>) -> Rank {
        let place = match &reading.end {
            End::Inside(place) => place,
            // To a program that works in /tmp/job, a missing `tmp` must not seem to exist. But
            // `realpath` looks at each folder of a path, without following links, and must find it.
            End::OnTheWay
                if reading.adds_slash
                    && (request.follow || !request.operation.only_looks())
                    && names_in(bytes(request.path)) == 1 =>
            {
                return Rank::TopLevelFolder;
            }
            End::OnTheWay => return Rank::OnTheWay,
            End::Outside { exit: Exit::NeverInside, .. } => return Rank::Outside,
            End::Outside { .. } | End::Excluded(_) => return Rank::Refused,
        };
        let is_granted = || self.grant_for(request.access, place).is_some();
        match place.found {
            Found::Unreachable(_) if request.operation.may_create() && is_granted() => {
                Rank::CreatableLater
            }
            Found::Unreachable(_) => Rank::Unreachable,
            Found::Entry { stat: None, .. } if request.operation.may_create() && is_granted() => {
                Rank::Creatable
            }
            Found::Entry { stat: None, .. } => Rank::Vacant,
            _ if is_granted() => Rank::Exists,
            _ => Rank::GrantedForLess,
        }
    }
}

/// How likely a reading is to be the one that was meant, likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Exists,
    Creatable,
    Refused,
    /// Its folder is missing. A guest that hears so may go on to make that.
    CreatableLater,
    GrantedForLess,
    OnTheWay,
    Vacant,
    Unreachable,
    TopLevelFolder,
    Outside,
}

/// Fails with their real paths, if both readings name a file and the files differ.
fn clash(a: &Reading, b: &Reading) -> Result<(), (PathBuf, PathBuf)> {
    match (&a.end, &b.end) {
        (End::Inside(a), End::Inside(b)) => match (a.stat(), b.stat()) {
            (Ok(x), Ok(y)) if identity(x) != identity(y) => Err((a.real.clone(), b.real.clone())),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

impl<'a> Route<'a> {
    fn plain(from: &'a Path, rest: &'a [u8]) -> Self {
        Self { from, rest, renamed: None, distance: usize::MAX - 2 }
    }

    fn leads_like(&self, other: &Self) -> bool {
        let whole = |route: &Self| names(bytes(route.from)).chain(names(route.rest));
        let trimmed = |route: &Self| route.rest.strip_prefix(b"/").unwrap_or(route.rest);
        let is_plainly_alike =
            bytes(self.from) == bytes(other.from) && trimmed(self) == trimmed(other);
        self.renamed.is_some() == other.renamed.is_some()
            && (is_plainly_alike || whole(self).eq(whole(other)))
    }
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

pub(super) fn names_in(path: &[u8]) -> usize {
    names(path).count()
}
