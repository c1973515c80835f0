//! How paths and programs are written in requests, and which program a name means to a child.

use std::path::Path;

use crate::policy::{CHILD_PATH, real_path};

/// The real path of the program that a child in `folder` would start by this name.
pub(crate) fn find_as_child(typed: &Path, folder: &Path) -> std::path::PathBuf {
    let is_bare = !typed.as_os_str().as_encoded_bytes().contains(&b'/');
    let mut in_path = std::env::split_paths(CHILD_PATH).map(|folder| folder.join(typed));
    real_path(&in_path.find(|path| is_bare && path.is_file()).unwrap_or_else(|| folder.join(typed)))
}

/// The last part of `path`, if that alone leads a child to the program at `real`.
pub(crate) fn bare_name<'a>(path: &'a Path, real: &Path) -> Option<&'a str> {
    let name = path.file_name()?;
    let found = find_as_child(name.as_ref(), Path::new("/dev/null"));
    name.to_str().filter(|_| found == real)
}

/// A path that cannot be taken for a name to look up.
pub(crate) fn with_slash(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.contains('/') { text.into() } else { format!("./{text}") }
}

/// `path` from `folder` if it is beneath it, in a form that cannot be taken for a URI.
pub(crate) fn relative(path: &Path, folder: &Path) -> String {
    let text = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
    match text.split('/').next() {
        _ if text.is_empty() => ".".into(),
        Some(first) if first.contains(':') => format!("./{text}"),
        _ => text.into(),
    }
}
