//! Sends one worker's events to the embedder's observers.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::event::{AuditEvent, AuditEventKind, Child};
use crate::policy::{Decision, Operation, Request};

pub(crate) type Observer = Arc<dyn Fn(&AuditEvent) -> io::Result<()> + Send + Sync>;

pub(crate) struct Auditor {
    pub observers: Vec<Observer>,
    pub node: u32,
    pub worker: u32,
}

/// What is recorded with a request, besides the decision on it.
#[derive(Default)]
pub(crate) struct Circumstances {
    /// None if the guest itself asked.
    pub child: Option<Child>,
    /// What was to be done with the file, if the request is for one.
    pub operation: Option<Operation>,
    pub real_path: Option<PathBuf>,
}

impl Circumstances {
    pub fn of(child: Option<&Child>) -> Self {
        Self { child: child.cloned(), ..Self::default() }
    }
}

impl Auditor {
    /// Stops at the first observer that fails. `describe` is called only if there is an observer.
    pub fn record_decision(
        &self,
        decision: &Decision,
        describe: impl FnOnce() -> (Request, Circumstances),
    ) -> io::Result<()> {
        if self.observers.is_empty() {
            return Ok(());
        }
        let (request, Circumstances { child, operation, real_path }) = describe();
        let kind = AuditEventKind::Decision {
            request,
            decision: decision.clone(),
            operation: operation.map(Operation::name),
            real_path,
        };
        self.send(&AuditEvent { child, operation, ..self.event(kind) })
    }

    /// The same for an event that is no decision.
    pub fn record(&self, kind: impl FnOnce() -> AuditEventKind) -> io::Result<()> {
        if self.observers.is_empty() { Ok(()) } else { self.send(&self.event(kind())) }
    }

    fn event(&self, kind: AuditEventKind) -> AuditEvent {
        let Self { node, worker, .. } = *self;
        AuditEvent { time: SystemTime::now(), node, worker, child: None, kind, operation: None }
    }

    fn send(&self, event: &AuditEvent) -> io::Result<()> {
        self.observers.iter().try_for_each(|observe| observe(event))
    }
}
