//! The folders that a jail has to itself. When a jail is replaced, the next one takes them over.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::provided::{ProvidedFile, ProvidedFiles};
use super::scratch::Scratch;
use crate::base::error::{Doing, Result};

pub(crate) struct PrivateFolders {
    /// What `TMPDIR` names.
    pub(super) temp: Arc<Scratch>,
    /// Where `temp` was made.
    pub(super) temp_dir: PathBuf,
    /// What a view shows at `/tmp`.
    pub(super) tmp: Arc<Scratch>,
    /// A detached mount for a view to show at `/dev/shm`. With none, it makes its own.
    pub(super) shm: Option<OwnedFd>,
    /// Unlike the rest, these belong to one jail only.
    pub(super) provided: ProvidedFiles,
    /// The folder that holds the others.
    scratch: Arc<Scratch>,
}

impl PrivateFolders {
    pub fn new(scratch: &Arc<Scratch>) -> Result<Self> {
        let make = || {
            let (temp, tmp) = (scratch.subfolder()?, scratch.subfolder()?);
            io::Result::Ok(Self {
                temp_dir: temp.location()?,
                temp: temp.into(),
                tmp: tmp.into(),
                shm: None,
                provided: ProvidedFiles::default(),
                scratch: scratch.clone(),
            })
        };
        make().doing("cannot make a TMPDIR for children")
    }

    /// The same folders. New ones take their place if a child has removed or moved one.
    pub(super) fn again(&self, shm: Option<OwnedFd>) -> Result<Self> {
        if !self.temp.is_in_place() || !self.tmp.is_in_place() {
            return Self::new(&self.scratch);
        }
        let Self { scratch, temp, temp_dir, tmp, .. } = self;
        Ok(Self {
            scratch: scratch.clone(),
            temp: temp.clone(),
            temp_dir: temp_dir.clone(),
            tmp: tmp.clone(),
            shm,
            provided: ProvidedFiles::default(),
        })
    }

    pub(super) fn provide(&mut self, files: Vec<ProvidedFile>) -> Result<()> {
        let written = ProvidedFiles::write(&self.scratch, files);
        self.provided = written.doing("cannot write children's network settings")?;
        Ok(())
    }
}
