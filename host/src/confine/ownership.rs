//! Root's children have no capabilities, so other users' permission bits hold for them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, getegid, geteuid, getgroups};

use crate::base::text;
use crate::policy::{Access, Policy, Rule};

const READ: u32 = 4;
const WRITE: u32 = 2;
const SEARCH: u32 = 1;

/// A sentence on the first grant that root's children cannot use, although root could.
pub(crate) fn grant_closed_to_root(policy: &Policy, rule: &Rule) -> Option<String> {
    if !geteuid().is_root() || !policy.confines_children() {
        return None;
    }
    policy.child_paths(rule).find_map(|grant| {
        let wanted = if grant.access == Access::Write { READ | WRITE } else { READ };
        let above = grant.real.ancestors().skip(1).map(|folder| (folder, SEARCH));
        let mut steps = above.chain([(&*grant.real, wanted)]);
        let (path, owner) = steps.find_map(|(path, wanted)| Some((path, barring_owner(path, wanted)?)))?;
        Some(format!(
            "root's children cannot use a grant ({}): {} belongs to user {owner}, and they lack root's power over other users' files. Run Lockgate as that user",
            grant.origin,
            text::path(path)
        ))
    })
}

/// The owner of `path`, if that is not root and its permission bits lack some of `wanted`.
fn barring_owner(path: &Path, wanted: u32) -> Option<u32> {
    let metadata = path.metadata().ok().filter(|it| it.uid() != 0)?;
    let group = Gid::from_raw(metadata.gid());
    let is_in_group = group == getegid() || getgroups().is_ok_and(|all| all.contains(&group));
    let allowed = if is_in_group { metadata.mode() >> 3 } else { metadata.mode() };
    (allowed & wanted != wanted).then_some(metadata.uid())
}
