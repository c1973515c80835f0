//! When a whole folder may stand for the files that were read in it, and what else it then exposes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::known::{is_source_code, may_hold_secrets, optional_cache};
use crate::base::text;
use crate::learn::header::is_learned_policy;
use crate::learn::portable::looks_generated;
use crate::policy::{Access, Policy};

/// Fewer files than this are short enough to list, unless they are all that a listed folder holds.
const MIN_FILES: usize = 4;
/// "Mostly" means that this many were read for each one that was not.
const READ_FOR_EACH_UNREAD: usize = 3;
/// A folder of source code with more unread files than this is not searched to its end, or granted.
const MAX_UNREAD_SOURCES: usize = 20_000;
const MAX_NAMES_SHOWN: usize = 4;

/// What was read beneath one folder.
#[derive(Default)]
struct Reads<'a> {
    files: usize,
    source_files: usize,
    /// The folder's own entries that are, or lead to, those files.
    entries: BTreeSet<&'a Path>,
}

/// The folders that stand for the files in `read`, each with a comment. A folder with an unread file
/// that may hold secrets, such as `.env`, is never one of them.
pub(super) fn standing_for(
    read: &BTreeSet<PathBuf>,
    listed: &BTreeSet<PathBuf>,
    given: &Policy,
    may_grant: impl Fn(&Path) -> bool,
) -> BTreeMap<PathBuf, String> {
    let mut by_folder: BTreeMap<&Path, Reads<'_>> = BTreeMap::new();
    for file in read {
        for (entry, folder) in file.ancestors().zip(file.ancestors().skip(1)) {
            let reads = by_folder.entry(folder).or_default();
            reads.files += 1;
            reads.source_files += usize::from(is_source_code(file));
            reads.entries.insert(entry);
        }
    }
    let comment = |folder: &Path, reads: &Reads<'_>| {
        // The next edit adds a module or a test beside those that were read.
        let is_code = reads.source_files > 0 && folder.starts_with(given.cwd());
        let is_many = reads.files >= MIN_FILES && reads.entries.len() >= 2;
        if !(is_code || is_many || listed.contains(folder)) || !may_grant(folder) {
            return None;
        }
        let few = if is_many { reads.files / READ_FOR_EACH_UNREAD } else { 0 };
        let mut unread = Vec::new();
        find_unread(
            folder,
            read,
            given,
            if is_code { few.max(MAX_UNREAD_SOURCES) } else { few },
            &mut unread,
        )?;
        let (unread_code, others): (Vec<_>, Vec<_>) =
            unread.iter().partition(|it| is_source_code(it));
        if is_code && others.len() <= reads.source_files + unread_code.len() {
            let others = names(others.into_iter(), folder).map(|names| format!(", and {names}"));
            return Some(format!(
                "Source code. This exposes all of it{}.",
                others.unwrap_or_default()
            ));
        }
        (unread.len() <= few && (is_many || listed.contains(folder))).then(|| {
            match names(unread.iter(), folder) {
                Some(names) => format!("Most of it was read. This also exposes {names}."),
                None => "All of it was read. This also exposes whatever is added to it.".into(),
            }
        })
    };
    let found = by_folder
        .iter()
        .filter_map(|(folder, reads)| Some((folder.into(), comment(folder, reads)?)));
    found.collect()
}

/// Adds to `unread` the files beneath `folder` that were not read. It gives up with None at one that may
/// hold secrets, after more than `limit`, or where it cannot look further.
fn find_unread(
    folder: &Path,
    read: &BTreeSet<PathBuf>,
    given: &Policy,
    limit: usize,
    unread: &mut Vec<PathBuf>,
) -> Option<()> {
    for entry in fs::read_dir(folder).ok()? {
        let path = entry.ok()?.path();
        if is_excluded(given, Access::Read, &path) || optional_cache(&path, given.cwd()).is_some() {
            continue;
        }
        let is_used = holds_any(read, &path);
        if !is_used && may_hold_secrets(&path) {
            return None;
        } else if path.symlink_metadata().ok()?.is_dir() {
            find_unread(&path, read, given, limit, unread)?;
        } else if !is_used {
            unread.push(path);
        }
        if unread.len() > limit {
            return None;
        }
    }
    Some(())
}

/// The comment on a write grant. It leaves out what is excluded, and what is likely to differ on the
/// next run.
pub(super) fn written_comment(
    folder: &Path,
    touched: &BTreeSet<PathBuf>,
    given: &Policy,
) -> String {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let others = Vec::from_iter(entries.filter(|path| {
        !holds_any(touched, path)
            && !is_excluded(given, Access::Write, path)
            && optional_cache(path, given.cwd()).is_none()
            && !looks_generated(path)
            && !is_learned_policy(path)
    }));
    let such_as = names(others.iter(), folder).map(|names| format!(", such as {names}"));
    let such_as = such_as.unwrap_or_default();
    format!(
        "Written in, and must exist. This exposes all else in it to reading and change{such_as}."
    )
}

/// A learned policy has the exclusions that were given, so no grant in it exposes these.
fn is_excluded(given: &Policy, access: Access, path: &Path) -> bool {
    given.exclusion_denial(access, path).is_some()
}

/// Whether `place` or something beneath it is among `paths`.
pub(super) fn holds_any(paths: &BTreeSet<PathBuf>, place: &Path) -> bool {
    paths.range(place.to_owned()..).next().is_some_and(|next| next.starts_with(place))
}

/// The first few in alphabetical order, which puts hidden files first, each from `folder`.
fn names<'a>(paths: impl Iterator<Item = &'a PathBuf>, folder: &Path) -> Option<String> {
    let all = BTreeSet::from_iter(paths.filter_map(|path| path.strip_prefix(folder).ok()));
    let shown = Vec::from_iter(all.iter().take(MAX_NAMES_SHOWN).map(|path| text::path(path)));
    let rest = if all.len() > MAX_NAMES_SHOWN { " and more" } else { "" };
    (!all.is_empty()).then(|| shown.join(", ") + rest)
}
