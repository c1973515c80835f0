//! Real paths: absolute, with no links and no `..`.

use std::path::{Component, Path, PathBuf};

pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// `path` with no links and no `..`, as it would be if its missing folders were made.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    /// A link that leads nowhere is followed by its text. Linux gives up after this many.
    const MAX_LINKS: u32 = 40;
    fn resolve(path: &Path, links_left: &mut u32) -> PathBuf {
        let mut real = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                _ = real.pop()
            } else {
                real.push(part)
            }
            if *links_left > 0
                && let Ok(target) = real.read_link()
            {
                *links_left -= 1;
                real = resolve(&real.with_file_name(target), links_left);
            }
        }
        real
    }
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    absolute.canonicalize().unwrap_or_else(|_| resolve(&absolute, &mut { MAX_LINKS }))
}
