//! MPI's shared memory and scratch folder are ordinary files. Whoever reads them sees the job's
//! messages, and whoever writes them controls memory that the host trusts.

use std::collections::BTreeSet;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::{env, fs};

use nix::libc;

use crate::base::error::{Doing, Result, fail};
use crate::base::text;
use crate::policy::Policy;

/// The variables in which Open MPI and PMIx name their folders.
const FOLDER_VARIABLES: [&str; 4] = [
    "OMPI_MCA_orte_top_session_dir",
    "OMPI_MCA_orte_jobfam_session_dir",
    "OMPI_FILE_LOCATION",
    "PMIX_SERVER_TMPDIR",
];
/// Stands for any segment that MPI makes later.
const FUTURE_SEGMENT: &str = "/dev/shm/mpi-segment";

pub(super) fn check_out_of_reach(policy: &Policy) -> Result<()> {
    let folders = FOLDER_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
    let folders = folders.map(|folder| (folder.clone(), folder));
    let files = shared_mappings()?.into_iter().chain([FUTURE_SEGMENT.into()]);
    let files = files.map(|file| (file.parent().unwrap_or(&file).into(), file));
    for (folder, path) in folders.chain(files) {
        if let Some(grant) = policy.grant_reaching(&path) {
            fail!(
                Denied,
                "a grant ({grant}) reaches MPI's own files in {}: narrow it, or exclude that folder with {}",
                text::path(&folder),
                policy.wording().setting("deny-read")
            );
        }
    }
    Ok(())
}

/// The files that this process has mapped as shared memory, whichever MPI made them.
fn shared_mappings() -> Result<Vec<PathBuf>> {
    let maps = fs::read("/proc/self/maps").doing("cannot list MPI's shared memory")?;
    let file_of = |line: &str| {
        let is_shared = line.split(' ').nth(1)?.ends_with('s');
        let path = PathBuf::from(&line[line.find('/')?..]);
        (is_shared && path.is_file()).then_some(path)
    };
    Ok(String::from_utf8_lossy(&maps).lines().filter_map(file_of).collect())
}

/// Marks the descriptors that `start` opens as close-on-exec. MPI leaves its sockets unmarked, and they
/// could then be granted as if this process had inherited them.
pub(super) fn keeping_new_descriptors<T>(start: impl FnOnce() -> Result<T>) -> Result<T> {
    let inheritable = || {
        let entries = fs::read_dir("/proc/self/fd").doing("cannot list MPI's descriptors")?;
        let numbers = entries.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        Result::<BTreeSet<RawFd>>::Ok(
            numbers.filter(|&fd| fcntl(fd, libc::F_GETFD, 0) == 0).collect(),
        )
    };
    let before = inheritable()?;
    let started = start()?;
    for &fd in inheritable()?.difference(&before) {
        fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
    }
    Ok(started)
}

#[expect(unsafe_code)]
fn fcntl(fd: RawFd, command: libc::c_int, flags: libc::c_int) -> libc::c_int {
    // SAFETY: both commands touch only the descriptor's flags, and fail if it is closed.
    unsafe { libc::fcntl(fd, command, flags) }
}
