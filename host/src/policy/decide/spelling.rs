//! How paths are written in requests.

use std::path::Path;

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
