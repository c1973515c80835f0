//! When a whole folder may stand for the files that were read in it, and what else it then exposes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::draft::is_learned_policy;
use super::spelling::looks_generated;
use crate::base::text;

/// Fewer files than this are short enough to list, unless they are all that a listed folder holds.
const MIN_FILES: usize = 4;
/// "Mostly" means that this many were read for each one that was not.
const READ_FOR_EACH_UNREAD: usize = 3;
const MAX_NAMES_SHOWN: usize = 4;

/// The folders whose files were mostly among `read`, each with a comment. A folder with an unread
/// hidden file, such as `.env`, is never one of them.
pub(super) fn mostly_read(
    read: &BTreeSet<PathBuf>,
    listed: &BTreeSet<PathBuf>,
    may_grant: impl Fn(&Path) -> bool,
) -> BTreeMap<PathBuf, String> {
    // For each folder: how many files beneath it were read, and which of its entries lead to them.
    let mut counts: BTreeMap<&Path, (usize, BTreeSet<&Path>)> = BTreeMap::new();
    for file in read {
        for (entry, folder) in file.ancestors().zip(file.ancestors().skip(1)) {
            let (count, entries) = counts.entry(folder).or_default();
            *count += 1;
            entries.insert(entry);
        }
    }
    let comment = |folder: &Path, count: usize, entries: usize| {
        if !may_grant(folder) {
            return None;
        }
        // Which of git's files hold the history differs from one checkout to the next.
        if folder.ends_with(".git") {
            return Some(
                "Git's own folder. This exposes the whole history and .git/config.".into(),
            );
        }
        let is_many = count >= MIN_FILES;
        if entries < 2 || !(is_many || listed.contains(folder)) {
            return None;
        }
        let mut unread = Vec::new();
        find_unread(
            folder,
            read,
            if is_many { count / READ_FOR_EACH_UNREAD } else { 0 },
            &mut unread,
        )?;
        Some(match names(unread.iter().filter_map(|file| file.strip_prefix(folder).ok())) {
            Some(names) => format!("Most of it was read. This also exposes {names}."),
            None => "All of it was read. This also exposes whatever is added to it.".into(),
        })
    };
    let found = counts.into_iter().filter_map(|(folder, (count, entries))| {
        Some((folder.into(), comment(folder, count, entries.len())?))
    });
    found.collect()
}

/// None as soon as it finds a hidden one, or more than `limit`.
fn find_unread(
    folder: &Path,
    read: &BTreeSet<PathBuf>,
    limit: usize,
    unread: &mut Vec<PathBuf>,
) -> Option<()> {
    for entry in fs::read_dir(folder).ok()? {
        let path = entry.ok()?.path();
        let is_folder = path.symlink_metadata().ok()?.is_dir();
        let is_used = holds_any(read, &path);
        if !is_used && path.file_name()?.as_encoded_bytes().starts_with(b".") {
            return None;
        } else if is_folder {
            find_unread(&path, read, limit, unread)?;
        } else if !is_used {
            unread.push(path);
        }
        if unread.len() > limit {
            return None;
        }
    }
    Some(())
}

/// The comment on a write grant. It leaves out what is likely to differ on the next run.
pub(super) fn written_comment(folder: &Path, touched: &BTreeSet<PathBuf>) -> String {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let others = entries.filter(|path| {
        !holds_any(touched, path) && !looks_generated(path) && !is_learned_policy(path)
    });
    let others = Vec::from_iter(others);
    let such_as = names(others.iter().filter_map(|path| path.strip_prefix(folder).ok()));
    let such_as = such_as.map(|names| format!(", such as {names}")).unwrap_or_default();
    format!(
        "Written in, and must exist. This exposes all else in it to reading and change{such_as}."
    )
}

/// Whether `place` or something beneath it is among `paths`.
pub(super) fn holds_any(paths: &BTreeSet<PathBuf>, place: &Path) -> bool {
    paths.range(place.to_owned()..).next().is_some_and(|next| next.starts_with(place))
}

/// The first few in alphabetical order, which puts hidden files first.
fn names<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<String> {
    let all = BTreeSet::from_iter(paths);
    let shown = Vec::from_iter(all.iter().take(MAX_NAMES_SHOWN).map(|path| text::path(path)));
    let rest = if all.len() > MAX_NAMES_SHOWN { " and more" } else { "" };
    (!all.is_empty()).then(|| shown.join(", ") + rest)
}
