//! Every capability asks here. The policy decides, the embedder may approve what it denies, and the
//! outcome is recorded before anything is opened or started.

mod approval;
mod audit;
mod log;

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

pub use audit::{AuditEvent, AuditEventKind, ExitStatus};
pub use log::AuditLog;

pub(crate) use approval::{Approvals, Approver, approver};

use crate::error::{Result, fail};
use crate::policy::{Access, Grants, Permit, Ruling, Target};
use crate::{Decision, Policy, Request, text};

pub(crate) type Observer = Arc<dyn Fn(&AuditEvent) -> io::Result<()> + Send + Sync>;

/// Sends one worker's events to the embedder.
pub(crate) struct Auditor {
    pub observers: Vec<Observer>,
    pub node: u32,
    pub worker: u32,
}

impl Auditor {
    /// Stops at the first observer that fails. The event is built only if somebody listens.
    pub fn record(&self, kind: impl FnOnce() -> AuditEventKind) -> io::Result<()> {
        if self.observers.is_empty() {
            return Ok(());
        }
        let event = AuditEvent {
            time: SystemTime::now(),
            node: self.node,
            worker: self.worker,
            kind: kind(),
        };
        self.observers.iter().try_for_each(|observe| observe(&event))
    }
}

pub(crate) struct Gate {
    pub policy: Policy,
    pub auditor: Arc<Auditor>,
    pub approvals: Option<Approvals>,
}

impl Gate {
    pub async fn file(&mut self, access: Access, uri: &str) -> Result<Target> {
        if let Some(cause) = Grants::malformation(uri) {
            fail!(InvalidArgument, "cannot open {}: {cause}", text::word(uri));
        }
        let request = if access == Access::Write { Request::Write } else { Request::Read };
        let mut ruling = self.policy.0.file(access, uri);
        if let (None, Some(approvals)) = (&ruling.granted, &mut self.approvals) {
            ruling = approvals.file(&self.policy, access, uri).await.unwrap_or(ruling);
        }
        self.conclude(&request(uri.into()), ruling)
    }

    /// What a map grant says `uri` is. Having none is no denial, because `map` then reads.
    pub fn mappable(&self, uri: &str) -> Result<Option<Target>> {
        let ruling = self.policy.0.file(Access::Map, uri);
        if ruling.granted.is_none() {
            return Ok(None);
        }
        self.conclude(&Request::Map(uri.into()), ruling).map(Some)
    }

    pub async fn launch(&mut self, request: &Request) -> Result<Permit> {
        let Some(launch) = request.launch() else {
            fail!(InvalidArgument, "{request} starts no program")
        };
        let mut ruling = self.policy.0.launch(&launch);
        if let (None, Some(approvals)) = (&ruling.granted, &mut self.approvals) {
            ruling = approvals.launch(&self.policy, request, &launch).await.unwrap_or(ruling);
        }
        self.conclude(request, ruling)
    }

    pub async fn cpu_info(&mut self) -> Result<()> {
        self.plain(Request::CpuInfo, self.policy.0.cpu_info()).await
    }

    pub async fn team_name(&mut self, name: &str) -> Result<()> {
        self.plain(Request::Team(name.into()), self.policy.0.team_name(name)).await
    }

    async fn plain(&mut self, request: Request, mut ruling: Ruling<()>) -> Result<()> {
        if let (None, Some(approvals)) = (&ruling.granted, &mut self.approvals) {
            ruling = approvals.plain(&request).await.unwrap_or(ruling);
        }
        self.conclude(&request, ruling)
    }

    fn conclude<T>(&self, request: &Request, Ruling { decision, granted }: Ruling<T>) -> Result<T> {
        let event =
            || AuditEventKind::Decision { request: request.clone(), decision: decision.clone() };
        let recorded = self.auditor.record(event);
        let Some(granted) = granted else {
            fail!(Denied, "{}", denial_for_guest(request, &decision))
        };
        if let Err(error) = recorded {
            fail!(Denied, "{request}: the audit log cannot be written: {error}");
        }
        Ok(granted)
    }
}

/// The remedy stays out of it: that can depend on what exists outside the grants.
fn denial_for_guest(request: &Request, decision: &Decision) -> String {
    format!("{request}: {}", decision.reason.as_deref().unwrap_or("not granted"))
}
