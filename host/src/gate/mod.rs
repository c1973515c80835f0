//! Every capability asks here. The policy decides, the embedder may approve what it denies, and the
//! outcome is recorded before anything is opened or started.

mod approval;
mod audit;
mod child;
mod log;
pub(crate) mod open;

use std::sync::{Arc, Mutex};

pub use audit::{AuditEvent, AuditEventKind};
pub use child::Child;
pub use log::AuditLog;

pub(crate) use approval::{Approvals, Approver, approver};
pub(crate) use audit::{Auditor, Observer};

use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::base::text;
use crate::policy::{Access, Decision, GrantedFile, Permit, Policy, Request, Ruling, Verdict};

/// One guest's gate. Clones share it.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Inner>);

struct Inner {
    /// An approval can replace it with a wider one.
    policy: Mutex<Policy>,
    auditor: Arc<Auditor>,
    /// Held while a question is open, so that each is asked once.
    approvals: Option<tokio::sync::Mutex<Approvals>>,
}

impl Gate {
    pub fn new(policy: Policy, auditor: Auditor, approvals: Option<Approvals>) -> Self {
        let approvals = approvals.map(Into::into);
        Self(Arc::new(Inner { policy: policy.into(), auditor: auditor.into(), approvals }))
    }

    pub fn policy(&self) -> Policy {
        lock(&self.0.policy).clone()
    }

    pub fn auditor(&self) -> &Arc<Auditor> {
        &self.0.auditor
    }

    pub async fn file(&self, access: Access, uri: &str) -> Result<GrantedFile> {
        let request = Request::file(access, uri.into());
        if let Some(cause) = request.malformation() {
            fail!(InvalidArgument, "cannot open {}: {cause}", text::word(uri));
        }
        let policy = self.policy();
        let mut ruling = policy.decide_file(access, uri);
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals) {
            ruling = approvals.lock().await.file(&policy, access, uri).await.unwrap_or(ruling);
        }
        self.conclude(&request, ruling)
    }

    /// What a map grant says `uri` is. Having none is no denial, because `map` then reads.
    pub fn mappable(&self, uri: &str) -> Result<Option<GrantedFile>> {
        let ruling = self.policy().decide_file(Access::Map, uri);
        if ruling.granted.is_none() {
            return Ok(None);
        }
        self.conclude(&Request::Map(uri.into()), ruling).map(Some)
    }

    pub async fn launch(&self, request: &Request) -> Result<Permit> {
        let policy = self.policy();
        let mut ruling = policy.decide_launch(request);
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals) {
            ruling = approvals.lock().await.launch(&policy, request).await.unwrap_or(ruling);
        }
        self.conclude(request, ruling)
    }

    /// For a request whose allowance hands nothing over.
    pub async fn permit(&self, request: &Request) -> Result<()> {
        self.settle(request, self.policy().check(request)).await
    }

    /// Offers a denial to the embedder, and records what comes of `decision`.
    pub async fn settle(&self, request: &Request, decision: Decision) -> Result<()> {
        let granted = (decision.verdict == Verdict::Allow).then_some(());
        let mut ruling = Ruling { decision, granted };
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals) {
            ruling = approvals.lock().await.plain(request).await.unwrap_or(ruling);
        }
        self.conclude(request, ruling)
    }

    fn conclude<T>(&self, request: &Request, Ruling { decision, granted }: Ruling<T>) -> Result<T> {
        let event = || AuditEventKind::Decision {
            request: request.clone(),
            decision: decision.clone(),
            operation: None,
            real_path: None,
        };
        let recorded = self.0.auditor.record(event);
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
