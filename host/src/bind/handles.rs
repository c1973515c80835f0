use wasmtime::component::{Resource, ResourceTable, ResourceTableError};

use super::{Fault, Reply, WitResult};
use crate::base::error::{Result, fail};
use crate::base::wording::Wording;

/// Room beyond the limit for errors, so that a guest at its limit can be told so.
const SPARE_FOR_ERRORS: usize = 1024;

/// One worker's Lockgate resources.
pub(crate) struct Handles {
    table: ResourceTable,
    count: usize,
    limit: usize,
    wording: Wording,
}

impl Handles {
    pub fn new(limit: u32, wording: Wording) -> Self {
        let (mut table, limit) = (ResourceTable::new(), limit as usize);
        table.set_max_capacity(limit + SPARE_FOR_ERRORS);
        Self { table, count: 0, limit, wording }
    }

    /// Call this before work that has effects, so that a full table does not waste it.
    pub fn require_room(&self, wanted: usize) -> Result<()> {
        if self.count + wanted > self.limit {
            fail!(
                LimitExceeded,
                "this worker may hold {} handles: drop some, or raise {}",
                self.limit,
                self.wording.limit("handles")
            );
        }
        Ok(())
    }

    pub fn insert<R: Send + 'static>(&mut self, value: R) -> Result<Resource<R>> {
        self.require_room(1)?;
        match self.push(value) {
            Ok(handle) => Ok(handle),
            Err(error) => fail!(LimitExceeded, "{error}"),
        }
    }

    fn push<R: Send + 'static>(&mut self, value: R) -> Result<Resource<R>, ResourceTableError> {
        let handle = self.table.push(value)?;
        self.count += 1;
        Ok(handle)
    }

    pub fn get<R: 'static>(&self, handle: &Resource<R>) -> Result<&R, ResourceTableError> {
        self.table.get(handle)
    }

    pub fn get_mut<R: 'static>(
        &mut self,
        handle: &Resource<R>,
    ) -> Result<&mut R, ResourceTableError> {
        self.table.get_mut(handle)
    }

    pub fn remove<R: 'static>(&mut self, handle: Resource<R>) -> Result<R, ResourceTableError> {
        let value = self.table.delete(handle)?;
        self.count -= 1;
        Ok(value)
    }

    /// Makes a reply fit to return: an error becomes a handle.
    #[inline]
    pub fn deliver<R>(&mut self, reply: Reply<R>) -> wasmtime::Result<WitResult<R>> {
        match reply {
            Ok(value) => Ok(Ok(value)),
            Err(Fault::Trap(trap)) => Err(trap),
            Err(Fault::Error(error)) => match self.push(error) {
                Ok(handle) => Ok(Err(handle)),
                Err(_) => wasmtime::bail!("the guest holds too many error handles"),
            },
        }
    }
}
