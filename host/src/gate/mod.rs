//! Every capability asks here. The policy decides, the embedder may approve what it denies, and the
//! outcome is recorded before anything is opened or started.

mod approval;
mod auditor;
mod event;
mod file;
mod log;
pub(crate) mod open;
mod served;

use std::sync::{Arc, Mutex, Weak};

pub use approval::Approval;
pub use event::{AuditEvent, AuditEventKind, Child};
pub use log::AuditLog;
pub use served::ServedRequest;

pub(crate) use approval::{Approvals, Approver, ExclusionListener, approver};
pub(crate) use auditor::{Auditor, Circumstances, FirstGap, Observer};
pub(crate) use file::Passed;

use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::policy::{Decision, Origin, Permit, Policy, Request, Rule, Ruling};
use approval::Approved;

/// One guest's gate. Clones share it.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Inner>);

struct Inner {
    /// The policy in force, and the number of lasting approvals that have been added to it.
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

    pub fn listen_for_exclusions(&self, listener: Weak<dyn ExclusionListener>) {
        if let Some(approvals) = &self.0.approvals {
            approvals.add_listener(listener);
        }
    }

    pub fn has_approver(&self) -> bool {
        self.0.approvals.is_some()
    }

    pub fn auditor(&self) -> &Arc<Auditor> {
        &self.0.auditor
    }

    /// One permit for each stage of a pipeline.
    pub async fn launch(&self, stages: &[Request]) -> Result<Vec<Permit>> {
        let mut permits = Vec::with_capacity(stages.len());
        for request in stages {
            permits.push(self.launch_one(request).await?);
        }
        // The approval of a later stage can add an exclusion, which must hold for the earlier ones.
        let current = |(permit, approved): (Permit, Option<Approved>)| {
            let policy = approved.iter().fold(self.policy(), |policy, it| it.applied_to(policy));
            Permit { policy, ..permit }
        };
        Ok(permits.into_iter().map(current).collect())
    }

    /// Records the start of a program that the operator chose, under a rule of `policy`.
    pub fn launch_chosen(
        &self,
        request: &Request,
        policy: &Policy,
        rule: &Arc<Rule>,
    ) -> Result<Permit> {
        let Some(launch) = request.launch() else {
            fail!(InvalidArgument, "{request} starts no program")
        };
        self.conclude(request, policy.decide_launch_under(rule, &launch), Circumstances::default)
    }

    /// Records a denial that the caller reports in its own way.
    pub fn record_denial(&self, request: &Request, denial: Decision) {
        // The error is that same denial.
        let _ = self.conclude::<()>(request, denial.into(), Circumstances::default);
    }

    async fn launch_one(&self, request: &Request) -> Result<(Permit, Option<Approved>)> {
        let mut ruling = self.policy().decide_launch(request);
        let mut approval = None;
        if let (None, Some(approvals)) = (&ruling.granted, &self.0.approvals)
            && let Some(launch) = request.launch()
            && let Some(rule) = approvals.rule_for(&self.policy(), request)
            && let Some(approved) = self.ask(None, request).await
        {
            let rule = approvals.adopt(request, rule, &approved);
            ruling = approved.applied_to(self.policy()).decide_launch_under(&rule, &launch);
            approval = Some(approved);
        }
        Ok((self.conclude(request, ruling, Circumstances::default)?, approval))
    }

    /// For a request whose allowance hands nothing over.
    pub async fn permit(&self, request: &Request) -> Result<()> {
        self.settle(request, self.policy().decide(request)).await
    }

    /// Offers a denial to the embedder, and records what comes of `decision`.
    pub async fn settle(&self, request: &Request, decision: Decision) -> Result<()> {
        self.settle_as(None, request, decision, true).await
    }

    /// [`settle`](Self::settle) for a request of `child`, or with none, of the guest. The embedder is
    /// asked only if `may_approve`.
    pub async fn settle_as(
        &self,
        child: Option<&Child>,
        request: &Request,
        mut decision: Decision,
        may_approve: bool,
    ) -> Result<()> {
        if !decision.is_allowed() && may_approve && self.ask(child, request).await.is_some() {
            decision = Decision::allow(&Origin::approval());
        }
        let ruling = Ruling { granted: decision.is_allowed().then_some(()), decision };
        self.conclude(request, ruling, || Circumstances::of(child))
    }

    /// Asks the embedder's hook. None if it says no, or if there is none.
    async fn ask(&self, child: Option<&Child>, request: &Request) -> Option<Approved> {
        let approvals = self.0.approvals.as_ref()?;
        let question = OpenQuestion { gate: self, child, request };
        let describe = || format!("the approval of {request}");
        let answer = crate::wait::on(describe, approvals.ask(request)).await;
        std::mem::forget(question);
        answer
    }

    /// Records the ruling, and hands over what it grants only if that succeeded.
    fn conclude<T>(
        &self,
        request: &Request,
        Ruling { decision, granted }: Ruling<T>,
        circumstances: impl FnOnce() -> Circumstances,
    ) -> Result<T> {
        let recorded =
            self.auditor().record_decision(&decision, || (request.clone(), circumstances()));
        let Some(granted) = granted else {
            // The remedy stays out of it: that can depend on what exists outside the grants.
            fail!(Denied, "{request}: {}", decision.reason.as_deref().unwrap_or("not granted"))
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
    child: Option<&'a Child>,
    request: &'a Request,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let denial = Decision::deny("the approval was cancelled before it was answered");
        // The error is the denial itself, and nobody is waiting for it any more.
        let _ =
            self.gate.conclude::<()>(self.request, denial.into(), || Circumstances::of(self.child));
    }
}
