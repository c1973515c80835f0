//! Denials that a policy marks as known and harmless.

use std::path::{Path, PathBuf};

use super::spelling::find_as_child;
use crate::policy::net::Destination;
use crate::policy::{Policy, Request, real_path};

impl Policy {
    /// Whether `tolerate` names this request. For a file, `real` is where that is.
    ///
    /// An entry covers nothing beneath it, or tolerating a look at `.` would hide every later read.
    /// The exception is a new file, since temporary ones have no name to list: with `creates`, an
    /// entry for its folder will do.
    pub(crate) fn tolerates(&self, request: &Request, real: Option<&Path>, creates: bool) -> bool {
        let is_at = |entry: &str, base: &Path, place: Option<&Path>| {
            let paths = Self::path_of(entry).map(|path| base.join(path)).zip(place);
            // The plain comparison is for `/proc/self`, which here would resolve to the host.
            paths.is_some_and(|(path, place)| path == place || real_path(&path) == place)
        };
        let place = |uri: &str| -> Option<PathBuf> {
            real.map(Into::into).or_else(|| Some(real_path(&self.cwd().join(Self::path_of(uri)?))))
        };
        self.0.tolerated.iter().any(|(entry, base)| match (entry, request) {
            (Request::Read(entry), Request::Read(uri) | Request::List(uri))
            | (Request::List(entry), Request::List(uri))
            | (Request::Map(entry), Request::Map(uri))
            | (Request::Write(entry), Request::Write(uri)) => match place(uri) {
                Some(place) => {
                    is_at(entry, base, Some(&place))
                        || creates && is_at(entry, base, place.parent())
                }
                None => entry == uri,
            },
            (Request::Exec(entry), Request::Exec(program)) => {
                place(program) == Some(find_as_child(entry.as_ref(), base))
            }
            (Request::Net(entry), Request::Net(address)) => {
                Destination::parse(entry) == Destination::parse(address)
            }
            _ => entry.words() == request.words(),
        })
    }
}
