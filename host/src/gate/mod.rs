//! Every capability asks here. The policy decides, the embedder may approve what it denies, and the
//! outcome is recorded before anything is opened or started.

mod approval;
mod audit;
mod child;
mod file;
mod log;
pub(crate) mod open;

use std::sync::{Arc, Mutex};

pub use approval::Approval;
pub use audit::{AuditEvent, AuditEventKind};
pub use child::Child;
pub use log::AuditLog;

pub(crate) use approval::{Approvals, Approver, approver};
pub(crate) use audit::{Auditor, Observer};
pub(crate) use file::Passed;

use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::policy::{Decision, Permit, Policy, Request, Ruling, Verdict};
use approval::{Approved, RULE};

/// One guest's gate. Clones share it.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Inner>);

struct Inner {
    /// With how many of the approvals' lasting grants have been added to it.
    policy: Mutex<(Policy, usize)>,
    auditor: Arc<Auditor>,
    approvals: Option<Approvals>,
}

impl Gate {
    pub fn new(policy: Policy, auditor: Auditor, approvals: Option<Approvals>) -> Self {
        Self(Arc::new(Inner { policy: (policy, 0).into(), auditor: auditor.into(), approvals }))
    }

    /// The policy as it is now. An approval can replace it with a wider one.
    pub fn policy(&self) -> Policy {
        let (policy, applied) = &mut *lock(&self.0.policy);
        if let Some(approvals) = &self.0.approvals {
            approvals.widen(policy, applied);
        }
        policy.clone()
    }

    pub fn has_approver(&self) -> bool {
        self.0.approvals.is_some()
    }

    pub fn auditor(&self) -> &Arc<Auditor> {
        &self.0.auditor
    }

    pub async fn launch(&self, request: &Request) -> Result<Permit> {
        let mut ruling = self.policy().decide_launch(request);
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals)
            && let Some(rule) = approvals.rule_for(&self.policy(), request)
            && let Some(approved) = self.ask(approvals, request).await
        {
            ruling = approvals.launch(&self.policy(), request, rule, approved).unwrap_or(ruling);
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
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals)
            && self.ask(approvals, request).await.is_some()
        {
            ruling = Ruling::allow(RULE, ());
        }
        self.conclude(request, ruling)
    }

    async fn ask(&self, approvals: &Approvals, request: &Request) -> Option<Approved> {
        let question = OpenQuestion { gate: self, request };
        let describe = || format!("the approval of {request}");
        let answer = crate::wait::on(describe, approvals.ask(request)).await;
        std::mem::forget(question);
        answer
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

/// Records a denial if the guest is stopped while the embedder is still being asked.
struct OpenQuestion<'a> {
    gate: &'a Gate,
    request: &'a Request,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let denial = Decision::deny("the approval was cancelled before it was answered");
        let _ = self.gate.conclude::<()>(self.request, denial.into());
    }
}

/// The remedy stays out of it: that can depend on what exists outside the grants.
fn denial_for_guest(request: &Request, decision: &Decision) -> String {
    format!("{request}: {}", decision.reason.as_deref().unwrap_or("not granted"))
}
