//! Real paths: absolute, with no links and no `..`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Linux gives up on a path after following this many links.
pub(super) const MAX_LINKS: usize = 40;

/// Where a path of the host's leads, and how.
pub(crate) struct Followed {
    /// Its real path, as that would be if its missing folders were made.
    pub real: PathBuf,
    /// The links on the way, in the order in which they were followed.
    pub links: Vec<Link>,
}

pub(crate) struct Link {
    /// The real path of the link itself.
    pub real: PathBuf,
    pub target: PathBuf,
    /// The link's own path and the part of the path that came after it: one more name for the same file.
    pub with_rest: PathBuf,
}

pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// `path` with no links and no `..`, as it would be if its missing folders were made.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| follow_links(path).real)
}

/// Follows `path` with all of the host's rights. A link that leads nowhere is followed by its text.
pub(crate) fn follow_links(path: &Path) -> Followed {
    let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let mut pending = backwards(&std::path::absolute(path).unwrap_or_else(|_| path.into()));
    let (mut real, mut links) = (PathBuf::new(), Vec::new());
    while let Some(name) = pending.pop() {
        if name == ".." {
            real.pop();
        } else if name != "." {
            // Pushing the root, with which an absolute target begins, starts afresh.
            real.push(name);
            if links.len() < MAX_LINKS
                && let Ok(target) = real.read_link()
            {
                let with_rest = real.iter().chain(pending.iter().rev().map(|it| &**it)).collect();
                pending.extend(backwards(&target));
                links.push(Link { real: real.clone(), target, with_rest });
                real.pop();
            }
        }
    }
    Followed { real, links }
}
