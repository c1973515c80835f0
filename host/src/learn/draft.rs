//! The policy file that a run is learned into.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toml_edit::DocumentMut;

use super::{Trace, compose};
use crate::base::lock::lock;
use crate::base::{fd, text};
use crate::policy::real_path;
use crate::policy::spec::Spec;

const HEADER: &str =
    "# Learned by Lockgate from what a run used. Review it before you commit it.\n";
const ADVICE: &str = "# Learning again into this file adds to it, and keeps your edits.\n";
/// What a policy file may hold.
const MAX_BYTES: usize = 1 << 20;

/// A policy file that a [`Trace`] is to be added to.
///
/// Open it before the run. It is read only then, so a guest that may write in its folder cannot slip
/// grants into it.
///
/// ```no_run
/// use lockgate::{Policy, PolicyDraft, Run, Runtime, Trace};
///
/// let guest = Runtime::new()?.load("tool.wasm")?;
/// let generous = Policy::builder().write(".").shell().build()?;
/// let (draft, trace) = (PolicyDraft::open("policy.toml")?, Trace::new(&generous));
/// let report = Run::new(&guest, &generous).trace(&trace).run()?;
/// draft.save(&trace, report.success())?;
/// # anyhow::Ok(())
/// ```
#[derive(Debug)]
pub struct PolicyDraft {
    /// None while there is no file, or an empty one.
    document: Option<DocumentMut>,
    /// Where the file's relative paths start.
    base: PathBuf,
    /// Held, since the guest might put a link in its place.
    folder: OwnedFd,
    name: OsString,
    permissions: Option<fs::Permissions>,
}

impl PolicyDraft {
    /// Reads the policy file at `path`, if there is one. Its folder must exist and be writable.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let real = real_path(&path);
        let (Some(base), Some(folder), Some(name)) =
            (path.parent(), real.parent(), real.file_name())
        else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let folder = fd::pin(folder)?;
        nix::unistd::eaccess(&fd::proc_path(&folder), nix::unistd::AccessFlags::W_OK)?;
        let (document, permissions) = match real.metadata() {
            Ok(metadata) if metadata.is_file() => (read(&real)?, Some(metadata.permissions())),
            Ok(_) => return Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
            Err(error) => return Err(error),
        };
        Ok(Self { document, base: real_path(base), folder, name: name.into(), permissions })
    }

    /// Adds the narrowest grants for what `trace` holds, and replaces the file in one step.
    ///
    /// If the run `succeeded`, then what it was denied did not matter, and goes under `tolerate`.
    pub fn save(self, trace: &Trace, succeeded: bool) -> io::Result<()> {
        let record = lock(&trace.record);
        if let Some(cause) = &record.gap {
            return Err(io::Error::other(cause.clone()));
        }
        let is_new = self.document.is_none();
        let mut document = match self.document {
            Some(document) => document,
            None => format!("{HEADER}{ADVICE}version = 1\n").parse().map_err(io::Error::other)?,
        };
        let lesson = compose::Lesson::new(&trace.policy, &record, &self.base, is_new);
        lesson.add_to(&mut document, succeeded);
        let text = document.to_string();
        if text.len() > MAX_BYTES {
            return Err(io::Error::other("it would be over the 1 MiB that a policy file may hold"));
        }
        let folder = fd::proc_path(&self.folder);
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(&folder)?;
        self.permissions.map_or(Ok(()), |earlier| file.as_file().set_permissions(earlier))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(folder.join(self.name)).map(drop)?)
    }
}

fn read(path: &Path) -> io::Result<Option<DocumentMut>> {
    let source = io::read_to_string(File::open(path)?.take(MAX_BYTES as u64 + 1))?;
    if source.trim().is_empty() {
        return Ok(None);
    }
    let not_a_policy = |cause: &str| {
        io::Error::other(format!("it is not a policy file: {}", text::escaped(cause)))
    };
    if source.len() > MAX_BYTES {
        return Err(not_a_policy("it is over 1 MiB"));
    }
    let spec: Spec = toml::from_str(&source).map_err(|error| not_a_policy(error.message()))?;
    if spec.version.is_none_or(|version| version.value != 1) {
        return Err(not_a_policy("it must start with `version = 1`"));
    }
    source.parse().map(Some).map_err(io::Error::other)
}

/// Whether the file at `path` was written by an earlier [`PolicyDraft::save`].
pub(super) fn is_learned_policy(path: &Path) -> bool {
    let mut start = [0; HEADER.len()];
    let is_candidate = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    is_candidate
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == HEADER.as_bytes()
}
