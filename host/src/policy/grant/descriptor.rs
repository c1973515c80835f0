//! Descriptor grants.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::stat::SFlag;

use crate::base::fd;
use crate::policy::{Access, Origin, PolicyError};

#[derive(Clone, Debug)]
pub(crate) struct DescriptorGrant {
    pub fd: Arc<OwnedFd>,
    flags: OFlag,
    pub origin: Origin,
}

impl DescriptorGrant {
    pub(crate) fn new(fd: OwnedFd, origin: Origin) -> Result<Self, PolicyError> {
        let flags = fd::status_flags(&fd).map_err(|errno| origin.error(errno.desc()))?;
        if flags.contains(OFlag::O_PATH) || fd::is(&fd, SFlag::S_IFDIR) {
            return Err(
                origin.error("it must be a file, pipe, socket or terminal that is open for use")
            );
        }
        Ok(Self { fd: fd.into(), flags, origin })
    }

    /// The guest may do what the descriptor was opened for, and map it if it can never change.
    pub fn allows(&self, access: Access) -> bool {
        let mode = self.flags & OFlag::O_ACCMODE;
        match access {
            Access::Read => mode == OFlag::O_RDONLY || mode == OFlag::O_RDWR,
            Access::Write => {
                (mode == OFlag::O_WRONLY || mode == OFlag::O_RDWR) && !self.is_sealed()
            }
            Access::Map => self.allows(Access::Read) && self.is_sealed(),
            Access::List | Access::Execute => false,
        }
    }

    pub fn only_appends(&self) -> bool {
        self.flags.contains(OFlag::O_APPEND)
    }

    pub fn is_memfd(&self) -> bool {
        fd::location(&self.fd).is_ok_and(|place| place.to_string_lossy().starts_with("/memfd:"))
    }

    fn is_sealed(&self) -> bool {
        fcntl(&self.fd, FcntlArg::F_GET_SEALS).is_ok_and(|seals| {
            SealFlag::from_bits_truncate(seals)
                .contains(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK)
        })
    }
}
