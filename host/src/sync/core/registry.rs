//! A team's objects by name, and each member's way in.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::object::{Logic, Object};
use super::prims::{Mutex, lock};
use super::roster::{MemberId, Roster};
use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::base::quota::{Charge, Quota};
use crate::base::text;
use crate::base::wording::Wording;
use crate::policy::{Limits, Policy};

const MAX_NAME: usize = 256;
const MAX_OBJECTS: usize = 16384;
/// Each holds a descriptor of the host's.
const MAX_BLOBS: u64 = 256;
/// Charged for an object's name and bookkeeping, so that the quota bounds real memory.
const OBJECT_OVERHEAD: usize = 512;
/// Likewise for a message, so that empty ones are not free.
const MESSAGE_OVERHEAD: usize = 64;

pub(crate) trait TeamObject: Any + Send + Sync {
    fn halt(&self, _error: &Error) {}
}

impl<L: Logic> TeamObject for Object<L> {
    fn halt(&self, error: &Error) {
        Object::halt(self, error);
    }
}

struct Entry {
    object: Arc<dyn TeamObject>,
    /// The object's kind and settings in words. Each later `open` must give the same.
    shape: String,
    _charge: Charge,
}

#[derive(Default)]
struct Objects {
    by_name: HashMap<String, Entry>,
    halted: Option<Error>,
    /// The lowest limit that any member's policy has set.
    lowest_limit: Option<u64>,
}

pub(crate) struct Registry {
    roster: Roster,
    objects: Mutex<Objects>,
    quota: Arc<Quota>,
    blobs: Arc<Quota>,
    /// How messages name the limit, which the first policy to join decides.
    wording: OnceLock<Wording>,
}

impl Registry {
    pub fn new() -> Arc<Self> {
        let quota = Quota::new(Limits::default().shared);
        Arc::new(Self {
            roster: Roster::default(),
            objects: Mutex::default(),
            quota,
            blobs: Quota::new(MAX_BLOBS),
            wording: OnceLock::new(),
        })
    }

    pub fn reserve_workers(&self, count: u32) {
        self.roster.reserve_workers(count);
    }

    pub fn workers(&self) -> u32 {
        self.roster.workers()
    }

    pub fn limit_shared_bytes(&self, policy: &Policy) {
        let limit = policy.limits().shared;
        self.wording.get_or_init(|| policy.wording());
        let mut objects = lock(&self.objects);
        let lowest = objects.lowest_limit.map_or(limit, |other| other.min(limit));
        objects.lowest_limit = Some(lowest);
        self.quota.set_limit(lowest);
    }

    /// Counts the team's shared bytes against `budget` too. Call it before any member joins.
    pub fn share_budget(&self, budget: &Arc<Quota>) {
        self.quota.nest_in(budget);
    }

    pub fn join_as_worker(self: &Arc<Self>, index: u32) -> Result<Member> {
        Ok(self.member(self.roster.claim_worker(index)?))
    }

    pub fn join_as_native(self: &Arc<Self>) -> Member {
        self.member(self.roster.add_native())
    }

    fn member(self: &Arc<Self>, id: MemberId) -> Member {
        Member(Arc::new(MemberState { team: self.clone(), id, succeeded: false.into() }))
    }

    /// From now on, every call that would wait gets this error. The first one stands.
    pub fn halt(&self, error: Error) {
        let objects = &mut *lock(&self.objects);
        if objects.halted.is_none() {
            objects.by_name.values().for_each(|entry| entry.object.halt(&error));
            objects.halted = Some(error);
        }
    }
}

/// Native code's place in a team. It may open any name.
///
/// It counts as running for as long as it or a channel or barrier from it exists, so guests wait for
/// it and are not told of a deadlock. Once a [`Run`](crate::Run) has ended, a call that would wait
/// fails instead.
// Each worker holds one too. It leaves the team when this and all of its handles are gone.
#[derive(Clone)]
pub struct Member(Arc<MemberState>);

struct MemberState {
    team: Arc<Registry>,
    id: MemberId,
    succeeded: AtomicBool,
}

impl Drop for MemberState {
    fn drop(&mut self) {
        self.team.roster.leave(self.id);
    }
}

impl Member {
    pub(crate) fn id(&self) -> MemberId {
        self.0.id
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.0.team.roster
    }

    /// Call this before the member's handles are dropped.
    pub(crate) fn finish(&self, succeeded: bool) {
        self.0.succeeded.store(succeeded, SeqCst);
        if !succeeded {
            self.0.team.halt(Error::new(ErrorKind::Broken, format!("{} failed", self.0.id)));
        }
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.0.succeeded.load(SeqCst)
    }

    pub(crate) fn check_name(name: &str) -> Result<()> {
        if name.is_empty() {
            fail!(InvalidArgument, "a team object needs a name");
        }
        if name.len() > MAX_NAME {
            fail!(LimitExceeded, "a team object's name may be at most {MAX_NAME} bytes");
        }
        Ok(())
    }

    /// The object of that name, which `create` makes once `extra_bytes` have been charged.
    pub(crate) fn open<O: TeamObject>(
        &self,
        name: &str,
        shape: String,
        extra_bytes: usize,
        create: impl FnOnce() -> O,
    ) -> Result<Arc<O>> {
        Self::check_name(name)?;
        let objects = &mut *lock(&self.0.team.objects);
        if let Some(entry) = objects.by_name.get(name) {
            return match Arc::<dyn Any + Send + Sync>::downcast(entry.object.clone()) {
                Ok(object) if entry.shape == shape => Ok(object),
                _ => fail!(InvalidArgument, "{} is {}, not {shape}", text::word(name), entry.shape),
            };
        }
        if objects.by_name.len() >= MAX_OBJECTS {
            fail!(LimitExceeded, "a team may have at most {MAX_OBJECTS} objects");
        }
        let charge = self.charge(OBJECT_OVERHEAD + extra_bytes)?;
        let object = Arc::new(create());
        if let Some(error) = &objects.halted {
            object.halt(error);
        }
        objects
            .by_name
            .insert(name.into(), Entry { object: object.clone(), shape, _charge: charge });
        Ok(object)
    }

    pub(crate) fn charge_messages(&self, size: usize, count: usize) -> Result<Charge> {
        crate::sync::check_message_size(size)?;
        self.charge(MESSAGE_OVERHEAD * count + size)
    }

    pub(crate) fn charge_blob(&self) -> Result<Charge> {
        match self.0.team.blobs.charge(1) {
            Some(charge) => Ok(charge),
            None => fail!(LimitExceeded, "a team may hold {MAX_BLOBS} blobs: release some"),
        }
    }

    /// Counts `bytes` against the team's quota of shared bytes.
    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        let quota = &self.0.team.quota;
        match quota.charge(bytes) {
            Some(charge) => Ok(charge),
            None => fail!(
                LimitExceeded,
                "the team may share {} bytes: raise {}",
                quota.limit(),
                self.0.team.wording.get().copied().unwrap_or_default().limit("shared")
            ),
        }
    }
}
