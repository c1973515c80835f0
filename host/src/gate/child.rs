//! Decisions about what a child or one of its descendants does.

use std::fs;

use super::{AuditEventKind, Gate, denial_for_guest};
use crate::base::error::{Result, fail};
use crate::policy::{Decision, Request, Rule, Verdict};

/// The process behind a request that the guest did not make itself.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Child {
    /// The file name of the program that it is running. The process can influence this.
    pub program: String,
    /// The id of the thread that asked.
    pub pid: u32,
    /// The rule that it runs under, as [`Decision::rule`] named that when the guest started it.
    pub rule: String,
}

impl Child {
    pub(crate) fn new(rule: &Rule, pid: u32) -> Self {
        let exe = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let program = exe.file_name().map_or(rule.name.as_str().into(), |it| it.to_string_lossy());
        Self { program: program.into(), pid, rule: rule.origin.to_string() }
    }
}

impl Gate {
    /// [`settle`](Self::settle) for a child's request.
    pub async fn settle_for(
        &self,
        child: &Child,
        request: &Request,
        mut decision: Decision,
        may_approve: bool,
    ) -> Result<()> {
        if decision.verdict == Verdict::Deny
            && let Some(approvals) = self.0.approvals.as_ref().filter(|_| may_approve)
            && self.ask(approvals, request).await.is_some()
        {
            decision = Decision::allow(super::RULE);
        }
        let recorded = self.auditor().record_for(Some(child), || AuditEventKind::Decision {
            request: request.clone(),
            decision: decision.clone(),
            operation: None,
            real_path: None,
        });
        if decision.verdict == Verdict::Deny {
            fail!(Denied, "{}", denial_for_guest(request, &decision));
        }
        if let Err(error) = recorded {
            fail!(Denied, "{request}: the audit log cannot be written: {error}");
        }
        Ok(())
    }
}
