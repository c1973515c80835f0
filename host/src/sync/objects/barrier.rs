//! A barrier, at which the parties can also exchange bytes.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Result, fail};
use crate::base::quota::Charge;
use crate::sync::Member;
use crate::sync::core::meeting::{Contribution, Contributions, Meeting};
use crate::sync::core::roster::MemberId;
use crate::wait::block_on;

/// A native member's handle to a team's barrier.
pub struct Barrier {
    meeting: Arc<Meeting<Arrival>>,
    member: Member,
}

struct Arrival {
    member: MemberId,
    brought: Option<(Vec<u8>, Charge)>,
}

struct Crossing {
    leads: bool,
    /// The bytes of all the parties, if any of them brought some.
    everyones: Option<Arc<[Vec<u8>]>>,
}

impl Contribution for Arrival {
    const KIND: &str = "barrier";
    type Answer = Crossing;
}

fn check_parties(parties: u32) -> Result<()> {
    if parties == 0 {
        fail!(InvalidArgument, "a barrier needs at least one party");
    }
    Ok(())
}

impl Barrier {
    pub(crate) fn open(member: &Member, name: &str, parties: u32) -> Result<Self> {
        check_parties(parties)?;
        let shape = format!("a barrier of {parties}");
        Ok(Self {
            meeting: member.open(name, shape, 0, || Meeting::new(name, parties))?,
            member: member.clone(),
        })
    }

    /// Waits for all parties, and returns true to one of them. A member that times out withdraws.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        block_on(self.wait_async(timeout))
    }

    /// [`wait`](Self::wait), for a tokio task.
    pub async fn wait_async(&self, timeout: Option<Duration>) -> Result<bool> {
        Ok(self.cross(None, timeout).await?.leads)
    }

    /// Brings `bytes` to a round, and returns everyone's: workers in order, then native members.
    pub fn exchange(&self, bytes: Vec<u8>, timeout: Option<Duration>) -> Result<Vec<Vec<u8>>> {
        Ok(block_on(self.share(bytes, timeout))?.to_vec())
    }

    pub(crate) async fn share(
        &self,
        bytes: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<Arc<[Vec<u8>]>> {
        let charge = self.member.charge_messages(bytes.len(), 1)?;
        Ok(self.cross(Some((bytes, charge)), timeout).await?.everyones.unwrap_or_default())
    }

    async fn cross(
        &self,
        brought: Option<(Vec<u8>, Charge)>,
        timeout: Option<Duration>,
    ) -> Result<Crossing> {
        let conclude = |mut all: Contributions<Arrival>| {
            let everyones = all.iter().any(|one| one.brought.is_some()).then(|| {
                all.sort_by_key(|one| one.member);
                let bytes = |one: Arrival| one.brought.map(|(bytes, _)| bytes).unwrap_or_default();
                all.into_iter().map(bytes).collect::<Arc<[_]>>()
            });
            move |leads| Ok(Crossing { leads, everyones: everyones.clone() })
        };
        let arrival = Arrival { member: self.member.id(), brought };
        self.meeting.attend(&self.member, arrival, timeout, conclude).await
    }

    pub(crate) fn reset(&self, parties: u32) -> Result<()> {
        check_parties(parties).map(|()| self.meeting.reset(parties))
    }
}
