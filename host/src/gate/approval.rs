//! Grants that the embedder makes at run time.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};

use crate::base::fd;
use crate::base::lock::lock;
use crate::policy::{Exclusion, Origin, Policy, Request, Rule, RunRule, overlap};

/// A guest that has had this many answers remembered gets to ask no more.
const MAX_QUESTIONS: usize = 256;

/// An embedder's answer to a request that the policy denies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Approval {
    /// Refuses. The same guest does not ask again.
    Deny,
    /// Allows this request, and the same one whenever this guest repeats it.
    Allow,
    /// Allows this request this one time. If it starts a program, that program also gets the paths
    /// and addresses that the policy here grants. The policy's exclusions hold for the request, and
    /// for that program.
    Once(Policy),
    /// Allows this request, and adds the paths, addresses, programs and exclusions of the policy here
    /// for every guest that shares the hook: the workers of a run, or a plugin for all of its life.
    Always(Policy),
}

impl From<bool> for Approval {
    fn from(allowed: bool) -> Self {
        if allowed { Self::Allow } else { Self::Deny }
    }
}

type Answer = Pin<Box<dyn Future<Output = Approval> + Send>>;

pub(crate) type Approver = Arc<Hook>;

pub(crate) struct Hook {
    ask: Box<dyn Fn(Request) -> Answer + Send + Sync>,
    /// What [`Approval::Always`] has attached so far.
    lasting: Mutex<Vec<Policy>>,
    listeners: Mutex<Vec<Weak<dyn ExclusionListener>>>,
}

/// Hears of the exclusions that [`Approval::Always`] adds, before the approved request goes ahead.
pub(crate) trait ExclusionListener: Send + Sync {
    fn exclude(&self, exclusions: &[Exclusion]);
}

impl Hook {
    fn attach(&self, extra: Policy) {
        lock(&self.lasting).push(extra.clone());
        let listeners = Vec::from_iter(lock(&self.listeners).iter().filter_map(Weak::upgrade));
        // A search for matches is worth making only if there are children.
        let exclusions =
            if listeners.is_empty() { Vec::new() } else { extra.exclusions_and_matches() };
        if !exclusions.is_empty() {
            listeners.iter().for_each(|listener| listener.exclude(&exclusions));
        }
    }
}

pub(crate) fn approver<F>(hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Approver
where
    F: Future<Output: Into<Approval>> + Send + 'static,
{
    let ask = Box::new(move |request| {
        let answer = hook(request);
        Box::pin(async { answer.await.into() }) as Answer
    });
    Arc::new(Hook { ask, lasting: Mutex::default(), listeners: Mutex::default() })
}

/// One guest's questions and their answers.
pub(crate) struct Approvals {
    approver: Approver,
    /// What no approval may make writable: mapped files and the code cache.
    protected: Arc<[PathBuf]>,
    /// The lasting answers. Its lock is held while a question is open, so that each is asked once.
    answers: tokio::sync::Mutex<HashMap<Request, bool>>,
    /// The rules of launches that were approved for good. Each new rule would need a new jail.
    rules: Mutex<HashMap<Request, Arc<Rule>>>,
}

/// A yes, with any grants that are for this one use.
pub(super) struct Approved(Option<Policy>);

impl Approved {
    /// The policy under which the approved request goes ahead.
    pub fn applied_to(&self, policy: Policy) -> Policy {
        match &self.0 {
            Some(extra) => policy.widened(extra),
            None => policy,
        }
    }
}

impl Approvals {
    pub fn new(approver: Approver, protected: Arc<[PathBuf]>) -> Self {
        Self { approver, protected, answers: Default::default(), rules: Mutex::default() }
    }

    /// Adds to `policy` the lasting grants after the first `applied`, and counts them.
    pub(super) fn widen(&self, policy: &mut Policy, applied: &mut usize) {
        let lasting = lock(&self.approver.lasting);
        for extra in lasting[*applied..].iter().filter(|extra| self.is_safe(extra)) {
            *policy = policy.widened(extra);
        }
        *applied = lasting.len();
    }

    pub(super) fn add_listener(&self, listener: Weak<dyn ExclusionListener>) {
        let mut listeners = lock(&self.approver.listeners);
        listeners.retain(|known| known.strong_count() > 0);
        listeners.push(listener);
    }

    pub(super) fn protects(&self, real: &Path) -> bool {
        self.protected.iter().any(|root| overlap(root, real))
    }

    fn is_safe(&self, extra: &Policy) -> bool {
        self.protected.iter().all(|root| extra.write_grant_over(root).is_none())
    }

    pub(super) async fn ask(&self, request: &Request) -> Option<Approved> {
        let mut answers = self.answers.lock().await;
        if let Some(&allowed) = answers.get(request) {
            return allowed.then_some(Approved(None));
        }
        if answers.len() >= MAX_QUESTIONS {
            return None;
        }
        let allowed = match (self.approver.ask)(request.clone()).await {
            Approval::Once(extra) | Approval::Always(extra) if !self.is_safe(&extra) => {
                tracing::warn!(
                    "an approval is refused: it would let the guest write a mapped file or the code cache"
                );
                false
            }
            Approval::Once(extra) => return Some(Approved(Some(extra))),
            Approval::Always(extra) => {
                self.approver.attach(extra);
                true
            }
            Approval::Allow => true,
            Approval::Deny => false,
        };
        answers.insert(request.clone(), allowed);
        allowed.then_some(Approved(None))
    }

    /// The rule for exactly this request. None if there is no such program, so no point in asking.
    pub(super) fn rule_for(&self, policy: &Policy, request: &Request) -> Option<Arc<Rule>> {
        if let Some(rule) = lock(&self.rules).get(request) {
            return Some(rule.clone());
        }
        let launch = request.launch()?;
        let names = launch.env.keys();
        let rule = match launch.program {
            Some(program) => {
                let rule = names.fold(RunRule::exactly(program, launch.args), RunRule::guest_env);
                policy.rule_for_program(&rule, Origin::approval())
            }
            None => Rule::shell(names.cloned().collect(), Origin::approval()),
        };
        rule.ok().map(Arc::new)
    }

    /// The rule to start under, once `request` has been approved. `rule` came from
    /// [`rule_for`](Self::rule_for).
    pub(super) fn adopt(
        &self,
        request: &Request,
        rule: Arc<Rule>,
        approved: &Approved,
    ) -> Arc<Rule> {
        if let Some(extra) = &approved.0 {
            return extra.attached_to(&rule);
        }
        // Commands that start the same program hold it by one descriptor.
        let (mut rules, mut rule) = (lock(&self.rules), Arc::unwrap_or_clone(rule));
        let mut held = rules.values().map(|known| &known.program.held);
        if let Some(same) = held.find(|held| fd::same_file(held, &rule.program.held)) {
            rule.program.held = same.clone();
        }
        rules.entry(request.clone()).or_insert(rule.into()).clone()
    }
}
