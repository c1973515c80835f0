//! The cpuset and CPU quota of this process's control groups, version 1 or 2.

use std::path::{Path, PathBuf};

use super::root::Root;
use crate::base::mounts::unescape;

/// Where systems mount the hierarchies, for a root that has no mount table.
const USUAL_MOUNTS: &str = "\
cgroup2 /sys/fs/cgroup cgroup2 rw
cgroup /sys/fs/cgroup/cpu cgroup cpu
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup cpu
cgroup /sys/fs/cgroup/cpuset cgroup cpuset";
/// Effective sets first: those already allow for the ancestors.
const CPUSET_FILES: &[&str] =
    &["cpuset.cpus.effective", "cpuset.effective_cpus", "effective_cpus", "cpuset.cpus", "cpus"];

pub(super) struct Limits {
    pub cpuset: Option<Vec<u32>>,
    pub quota: Option<u32>,
}

struct Mount {
    /// The group that appears at `point`.
    group: PathBuf,
    point: PathBuf,
    /// None for version 2.
    controllers: Option<String>,
}

impl Limits {
    pub fn read(root: &Root<'_>) -> Self {
        let mounts = mounts(root);
        let membership = root.text("proc/self/cgroup").unwrap_or_default();
        let folders = |controller: &str, stated: Option<&str>| -> Vec<PathBuf> {
            let of_mount = |mount: &Mount| {
                let wanted = match &mount.controllers {
                    Some(all) if !has(all, controller) => return None,
                    Some(_) => controller,
                    None => "",
                };
                Some(mount.folders(group_of(&membership, wanted).or(stated).unwrap_or("/")))
            };
            mounts.iter().filter_map(of_mount).flatten().collect()
        };
        let cpuset_group = root.line("proc/self/cpuset");
        Self {
            cpuset: folders("cpuset", cpuset_group.as_deref()).iter().find_map(|folder| {
                CPUSET_FILES.iter().find_map(|file| root.list(folder.join(file)))
            }),
            quota: folders("cpu", None).iter().filter_map(|folder| quota(root, folder)).min(),
        }
    }
}

impl Mount {
    /// The folders of `group` and of its ancestors, as far as this mount shows them.
    fn folders(&self, group: &str) -> Vec<PathBuf> {
        let below = Path::new(group).strip_prefix(&self.group).ok();
        let below = below.filter(|below| !below.starts_with("..")).unwrap_or(Path::new(""));
        below.ancestors().map(|ancestor| self.point.join(ancestor)).collect()
    }
}

fn has(list: &str, item: &str) -> bool {
    list.split(',').any(|one| one == item)
}

/// The version 2 group is listed with no controller.
fn group_of<'a>(membership: &'a str, controller: &str) -> Option<&'a str> {
    membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        has(controllers, controller).then_some(group)
    })
}

fn mounts(root: &Root<'_>) -> Vec<Mount> {
    let mount = |group: &str, point: &str, kind: &str, options: &str| {
        let controllers = match kind {
            "cgroup2" => None,
            "cgroup" => Some(options.into()),
            "cpuset" => Some(kind.into()),
            _ => return None,
        };
        Some(Mount {
            group: unescape(group.as_bytes()),
            point: unescape(point.as_bytes()),
            controllers,
        })
    };
    let from_mountinfo = |line: &str| {
        let (own, filesystem) = line.split_once(" - ")?;
        let (mut own, mut filesystem) = (own.split(' ').skip(3), filesystem.split(' '));
        mount(own.next()?, own.next()?, filesystem.next()?, filesystem.nth(1)?)
    };
    let from_mounts = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        mount("/", fields.next()?, fields.next()?, fields.next()?)
    };
    let mut found: Vec<Mount> = root
        .text("proc/self/mountinfo")
        .unwrap_or_default()
        .lines()
        .filter_map(from_mountinfo)
        .collect();
    if found.is_empty() {
        let table = root.text("proc/mounts").unwrap_or_else(|| USUAL_MOUNTS.into());
        found.extend(table.lines().filter_map(from_mounts));
    }
    found
}

/// "max" and -1 mean no quota, and fail to parse.
fn quota(root: &Root<'_>, folder: &Path) -> Option<u32> {
    let (allowed, period): (u64, u64) = match root.line(folder.join("cpu.max")) {
        Some(line) => line
            .split_once(' ')
            .and_then(|(allowed, period)| allowed.parse().ok().zip(period.parse().ok()))?,
        None => (
            root.number(folder.join("cpu.cfs_quota_us"))?,
            root.number(folder.join("cpu.cfs_period_us"))?,
        ),
    };
    (allowed > 0 && period > 0).then(|| u32::try_from(allowed.div_ceil(period)).unwrap_or(u32::MAX))
}
