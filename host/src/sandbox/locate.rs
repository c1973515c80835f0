//! Finds the program that a command names, and says whether the sandbox may execute it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::policy::{CHILD_PATH, Decision, Policy, Rule, is_executable};
use crate::process::{ChosenProgram, PreparedJail};

pub(super) struct Search<'a> {
    pub policy: &'a Policy,
    pub rule: &'a Rule,
    pub jail: &'a PreparedJail,
    /// The command's working directory.
    pub dir: PathBuf,
    /// The `PATH` that the policy or the command sets.
    pub given_path: Option<OsString>,
}

/// A program, with the denial if it lies outside the grants.
pub(super) type Located = (ChosenProgram, Option<Decision>);

impl Search<'_> {
    /// The first granted program of that name or, failing that, the first of any.
    pub fn locate(&self, typed: &Path) -> Option<Located> {
        if typed.as_os_str().as_encoded_bytes().contains(&b'/') {
            let path = self.dir.join(typed);
            let denial = self.judge(&path, Path::exists)?;
            return Some((ChosenProgram { name: typed.into(), path }, denial));
        }
        let of_children = self.given_path.as_deref().unwrap_or(CHILD_PATH.as_ref());
        let of_host = env::var_os("PATH").unwrap_or_default();
        // Unless the children's `PATH` was chosen, the operator means what the name means to them.
        let order = if self.given_path.is_some() {
            [of_children, &of_host]
        } else {
            [&of_host, of_children]
        };
        let mut first_denied = None;
        for folder in order.into_iter().flat_map(env::split_paths) {
            let path = self.dir.join(&folder).join(typed);
            let Some(denial) = self.judge(&path, is_executable) else { continue };
            // A program may look for itself by this name, as a virtualenv's Python does.
            let leads_back = env::split_paths(of_children)
                .find(|it| is_executable(&it.join(typed)))
                == Some(folder);
            let name = if leads_back { typed.into() } else { path.clone() };
            let found = (ChosenProgram { name, path }, denial);
            if found.1.is_none() {
                return Some(found);
            }
            first_denied.get_or_insert(found);
        }
        first_denied
    }

    /// None if nothing that `is_wanted` is at `path`, and otherwise the denial, if there is one.
    pub fn judge(&self, path: &Path, is_wanted: fn(&Path) -> bool) -> Option<Option<Decision>> {
        if self.jail.has_private(path) {
            return Some(None);
        }
        is_wanted(path).then(|| self.policy.chosen_program_denial(self.rule, path, toolchain_of))
    }
}

/// What to grant so that the program at this real path works: the folder that it was installed into, if
/// it has one of its own, and otherwise only the program.
fn toolchain_of(program: &Path) -> PathBuf {
    let home = env::home_dir().unwrap_or_default();
    let is_own = |root: &&Path| {
        let has_libraries = ["lib", "libexec"].iter().any(|name| root.join(name).is_dir());
        has_libraries && !home.starts_with(root) && !root.ends_with(".local")
    };
    let root = program
        .parent()
        .filter(|it| it.ends_with("bin") || it.ends_with("shims"))
        .and_then(Path::parent);
    root.filter(is_own).unwrap_or(program).into()
}
