//! The variables that tell a program what its terminal understands.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

/// ncurses reads no larger description.
const MAX_DESCRIPTION_BYTES: usize = 32 << 10;

/// How a compiled description begins, in its older and its newer format.
const MAGIC: [[u8; 2]; 2] = [[0x1a, 0x01], [0x1e, 0x02]];

/// Those of this process's own terminal.
pub(super) fn variables() -> Vec<(&'static str, OsString)> {
    let name = env::var("TERM").unwrap_or_else(|_| "dumb".into());
    let description = own_description(&name).map(|it| ("TERMINFO", it.into()));
    let colours = env::var_os("COLORTERM").map(|it| ("COLORTERM", it));
    [("TERM", name.into())].into_iter().chain(description).chain(colours).collect()
}

/// A description that is not among the system's, which children cannot read, in the form in which
/// ncurses takes one from `TERMINFO` itself.
fn own_description(name: &str) -> Option<String> {
    let initial = name.get(..1).filter(|_| !name.contains('/'))?;
    let listed = env::var_os("TERMINFO_DIRS").unwrap_or_default();
    let of_user = env::home_dir().map(|home| home.join(".terminfo"));
    let folders = env::var_os("TERMINFO")
        .map(PathBuf::from)
        .into_iter()
        .chain(of_user)
        .chain(env::split_paths(&listed));
    let mut files = folders.filter(|it| it.is_absolute()).map(|it| it.join(initial).join(name));
    // A child may have been allowed to write there, and to leave a link to a secret.
    let is_plain = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_DESCRIPTION_BYTES as u64)
    };
    let bytes = fs::read(files.find(is_plain)?)
        .ok()
        .filter(|it| MAGIC.iter().any(|magic| it.starts_with(magic)))?;
    Some(bytes.iter().fold("hex:".into(), |text, byte| text + &format!("{byte:02X}")))
}
