//! Audit events and their JSON form, format version 1.

use std::borrow::Cow;
use std::fs;
use std::time::SystemTime;

use serde::Serialize;

use super::ServedRequest;
use crate::base::printable::escaped_json;
use crate::base::status::ExitStatus;
use crate::policy::{Decision, Operation, Policy, Request, Rule, RuleId};

const VERSION: u32 = 1;

/// Something that a worker asked for, or that came of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditEvent {
    /// When it happened.
    pub time: SystemTime,
    /// This process's index in a cluster job.
    pub node: u32,
    /// The worker's index in its team.
    pub worker: u32,
    /// The HTTP request that the guest was answering, if it is a handler.
    pub serving: Option<ServedRequest>,
    /// Who asked, if that was one of the worker's children or their descendants.
    pub child: Option<Child>,
    /// What happened.
    pub kind: AuditEventKind,
    /// For a decision on a file, the operation whose name `kind` has.
    pub(crate) operation: Option<Operation>,
}

/// What an [`AuditEvent`] is about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AuditEventKind {
    /// A request was decided. If it was allowed, nothing has been opened or started yet.
    #[non_exhaustive]
    Decision {
        /// What was asked.
        request: Request,
        /// The answer.
        decision: Decision,
        /// For a file, what was to be done with it: `open`, `create`, `stat`, `change`, `remove`,
        /// `rename`, `link` or `list`.
        operation: Option<&'static str>,
        /// For a file, where it really is: absolute, and with no links.
        real_path: Option<std::path::PathBuf>,
    },
    /// One stage of a pipeline ended.
    #[non_exhaustive]
    ChildEnd {
        /// The request that started it.
        request: Request,
        /// Its process id.
        pid: u32,
        /// None if something else in this process reaped it.
        status: Option<ExitStatus>,
    },
    /// Something that a child did could not be seen or recorded, so the events are incomplete. Every
    /// observer is told, whichever of them fail.
    #[non_exhaustive]
    Gap {
        /// What went wrong. Its text is safe to print.
        cause: String,
    },
}

/// The process behind a request that the guest did not make itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Child {
    /// The file name of the program that it is running. The process can influence this.
    pub program: String,
    /// The id of the thread that asked.
    pub pid: u32,
    /// The rule that it runs under, as [`Decision::rule`] named that when the guest started it.
    pub rule: String,
    #[serde(skip)]
    pub(crate) rule_id: RuleId,
}

impl Child {
    pub(crate) fn new(rule: &Rule, pid: u32) -> Self {
        // Where the process cannot be looked at, its rule's name is the best that is known.
        let exe = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let program = exe.file_name().map_or(rule.name.as_str().into(), |it| it.to_string_lossy());
        Self { program: program.into(), pid, rule: rule.origin.to_string(), rule_id: rule.id }
    }
}

#[derive(Serialize, Default)]
struct Line<'a> {
    version: u32,
    time: String,
    node: u32,
    worker: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    serving: Option<&'a ServedRequest>,
    event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    child: Option<&'a Child>,
    request: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    op: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dir: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    probe: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<String>,
}

impl AuditEvent {
    /// Whether this is a denial that `policy` lists under `tolerate`.
    pub fn is_tolerated_by(&self, policy: &Policy) -> bool {
        let AuditEventKind::Decision { request, decision, real_path, .. } = &self.kind else {
            return false;
        };
        !decision.is_allowed() && policy.tolerates(request, real_path.as_deref(), self.creates())
    }

    /// Whether it is about making a new file or folder.
    pub(crate) fn creates(&self) -> bool {
        matches!(self.operation, Some(Operation::Create | Operation::MakeFolder))
    }

    /// The event as a line of the audit log, without the newline.
    pub fn to_json(&self) -> String {
        let request = match &self.kind {
            AuditEventKind::Decision { request, .. } | AuditEventKind::ChildEnd { request, .. } => {
                Some(request)
            }
            AuditEventKind::Gap { .. } => None,
        };
        let launch = request.and_then(Request::launch);
        let mut line = Line {
            version: VERSION,
            time: humantime::format_rfc3339_micros(self.time.max(SystemTime::UNIX_EPOCH))
                .to_string(),
            node: self.node,
            worker: self.worker,
            serving: self.serving.as_ref(),
            child: self.child.as_ref(),
            request: request.map(Request::words).unwrap_or_default(),
            env: launch.iter().flat_map(|launch| launch.env.keys()).collect(),
            dir: launch.as_ref().and_then(|launch| launch.dir),
            ..Line::default()
        };
        match &self.kind {
            AuditEventKind::Decision { decision, operation, real_path, .. } => {
                line.event = "decision";
                line.op = *operation;
                line.path = real_path.as_ref().map(|path| path.to_string_lossy());
                line.probe = decision.is_probe;
                line.verdict = Some(decision.verdict.to_string());
                line.rule = Some(&decision.rule);
                line.reason = decision.reason.as_deref();
            }
            AuditEventKind::ChildEnd { pid, status, .. } => {
                line.event = "child-end";
                line.pid = Some(*pid);
                line.status = Some(status.map_or("lost".into(), |status| status.to_string()));
            }
            AuditEventKind::Gap { cause } => {
                line.event = "gap";
                line.reason = Some(cause);
            }
        }
        let json = serde_json::to_string(&line).expect("strings and numbers always serialize");
        escaped_json(&json)
    }
}
