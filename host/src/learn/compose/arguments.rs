//! Argument patterns for the programs that a guest started under one rule.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::learn::portable::looks_generated;
use crate::policy::{Launch, Pattern};

/// Up to this many launches that differ only in their operands each get a rule of their own.
const MAX_EXACT: usize = 3;

/// Each pattern, with the argument lists that it stands for.
///
/// A `*` appears only where the given pattern has a wildcard, so the result is never wider than that.
pub(super) fn patterns<'a>(
    launches: &[Launch<'a>],
    given: &[String],
    cwd: &Path,
) -> BTreeMap<Vec<String>, BTreeSet<&'a [String]>> {
    let mut by_options: BTreeMap<Vec<Option<&String>>, BTreeSet<&[String]>> = BTreeMap::new();
    for launch in launches {
        let options = launch.args.iter().map(|arg| arg.starts_with('-').then_some(arg));
        by_options.entry(options.collect()).or_default().insert(launch.args);
    }
    // A rule that names a file by a relative path does not let the guest choose the directory.
    let chooses_dir = launches.iter().any(|launch| launch.dir.is_some());
    let mut patterns: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for alike in by_options.values() {
        let word = |(index, arg): (usize, &String)| {
            let is_free = !arg.starts_with('-')
                && given.get(index).is_none_or(|word| matches!(&**word, "*" | "?" | "**"));
            let path = Path::new(arg);
            let varies = alike.len() > MAX_EXACT && alike.iter().any(|other| other[index] != *arg)
                || arg.contains('/') && looks_generated(path) && !cwd.join(path).exists()
                // The next checkout has another absolute path.
                || cwd.parent().is_some() && path.starts_with(cwd)
                || chooses_dir && path.is_relative() && cwd.join(path).is_file();
            if is_free && varies { "*".into() } else { Pattern::literal(arg) }
        };
        for &args in alike {
            patterns.entry(args.iter().enumerate().map(word).collect()).or_default().insert(args);
        }
    }
    patterns
}
