//! Denials that a policy marks as known and harmless.

use std::path::{Path, PathBuf};

use crate::policy::net::{Destination, parse_listener, parse_request};
use crate::policy::{Policy, Request, real_path};

/// One of the things that a policy tolerates. `base` is the folder at which its paths start.
#[derive(Clone)]
pub(crate) enum Tolerance {
    /// An entry of `tolerate`.
    Request { request: Request, base: PathBuf },
    /// An entry of `tolerate-within` that has a slash, as a real path.
    WithinPath(PathBuf),
    /// An entry of `tolerate-within` that has none. A final `*` matches any rest.
    WithinName { name: String, base: PathBuf },
    /// `tolerate-parents`: a listing of any folder above `base`.
    Parents { base: PathBuf },
}

impl Tolerance {
    /// Reads an entry of `tolerate-within`.
    pub fn within(entry: &str, base: &Path) -> Self {
        match entry.contains('/') {
            true => Self::WithinPath(real_path(&base.join(entry))),
            false => Self::WithinName { name: entry.into(), base: real_path(base) },
        }
    }

    /// Whether this entry stands for many files, of which `request` asks for one at `real`.
    pub fn spans(&self, request: &Request, real: &Path) -> bool {
        let is_file = matches!(
            request,
            Request::Read(_) | Request::Write(_) | Request::Map(_) | Request::List(_)
        );
        match self {
            Self::Request { .. } => false,
            Self::WithinPath(folder) => is_file && real.starts_with(folder),
            Self::WithinName { name, base } => {
                // The folders that lead to the project say nothing about a file in it.
                let shared = real.iter().zip(base).take_while(|(a, b)| a == b).count();
                let fits = |part: &str| {
                    name.strip_suffix('*').map_or(part == name, |start| part.starts_with(start))
                };
                is_file && real.iter().skip(shared).any(|part| fits(&part.to_string_lossy()))
            }
            Self::Parents { base } => {
                matches!(request, Request::List(_)) && base != real && base.starts_with(real)
            }
        }
    }
}

impl Policy {
    pub(crate) fn tolerances(&self) -> &[Tolerance] {
        &self.0.tolerated
    }

    /// Whether the denial of this request is tolerated. For a file, `real` is where that is, and
    /// `creates` is true if it was to be made.
    pub(crate) fn tolerates(&self, request: &Request, real: Option<&Path>, creates: bool) -> bool {
        let typed = || Some(real_path(&self.cwd().join(Self::path_of(request.file_name()?)?)));
        let real = real.map(PathBuf::from).or_else(typed);
        self.0.tolerated.iter().any(|tolerance| match tolerance {
            Tolerance::Request { request: entry, base } => {
                self.is_entry_for(entry, base, request, real.as_deref(), creates)
            }
            _ => real.as_ref().is_some_and(|real| tolerance.spans(request, real)),
        })
    }

    /// An entry covers nothing beneath it, or tolerating a look at `.` would hide every later read.
    /// The exception is a new file, since temporary ones have no name to list: an entry for its folder
    /// will do.
    fn is_entry_for(
        &self,
        entry: &Request,
        base: &Path,
        request: &Request,
        real: Option<&Path>,
        creates: bool,
    ) -> bool {
        let is_at = |entry: &str, place: Option<&Path>| {
            let paths = Self::path_of(entry).map(|path| base.join(path)).zip(place);
            // The plain comparison is for `/proc/self`, which here would resolve to the host.
            paths.is_some_and(|(path, place)| path == place || real_path(&path) == place)
        };
        match (entry, request) {
            (Request::Read(entry), Request::Read(uri) | Request::List(uri))
            | (Request::List(entry), Request::List(uri))
            | (Request::Map(entry), Request::Map(uri))
            | (Request::Write(entry), Request::Write(uri)) => match real {
                Some(real) => is_at(entry, Some(real)) || creates && is_at(entry, real.parent()),
                None => entry == uri,
            },
            (Request::Exec(entry), Request::Exec(_)) => {
                real == Some(&self.0.search_path.find_as_child(entry.as_ref(), base))
            }
            (Request::Net(entry), Request::Net(address)) => {
                Destination::parse(entry) == Destination::parse(address)
            }
            (Request::Listen(entry), Request::Listen(address)) => {
                parse_listener(entry) == parse_listener(address)
            }
            (Request::Http { method: own, url: entry }, Request::Http { method, url }) => {
                let both = parse_request(own, entry).ok().zip(parse_request(method, url).ok());
                own == method && both.is_some_and(|(a, b)| a.0.is_same(&b.0) && a.1 == b.1)
            }
            _ => entry.words() == request.words(),
        }
    }
}
