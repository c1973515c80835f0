//! Opens the file that `--audit` names.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lockgate::AuditLog;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::O_APPEND;
use nix::sys::stat::fstat;

pub fn open(path: &Path) -> Result<AuditLog> {
    let log = AuditLog::open(path)
        .with_context(|| format!("cannot open the audit log {}", path.display()))?;
    ensure!(
        !is_overwritten_by_output(path),
        "the audit log is also stdout or stderr, which would overwrite it: redirect with >>"
    );
    Ok(log)
}

fn is_overwritten_by_output(path: &Path) -> bool {
    let Ok(log) = path.metadata() else { return false };
    [io::stdout().as_fd(), io::stderr().as_fd()].into_iter().any(|stream| {
        let appends = fcntl(stream, FcntlArg::F_GETFL).is_ok_and(|flags| flags & O_APPEND != 0);
        let is_log = fstat(stream).is_ok_and(|it| (it.st_dev, it.st_ino) == (log.dev(), log.ino()));
        log.is_file() && is_log && !appends
    })
}
