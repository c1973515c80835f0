//! `--explain`, `--fail-on-deny` and `--learn`, and the denials that every run prints.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use lockgate::{
    AuditEvent, AuditEventKind, ExitStatus, Outcome, Policy, PolicyDraft, Report, Run, Trace,
    Verdict,
};
use nix::libc::{SIGKILL, SIGPIPE};

use crate::notices::{Notices, Once};
use crate::show::{describe_error, explain, printable};

const NOT_SAVED: u8 = 125;
const DENIED: u8 = 126;

#[derive(clap::Args)]
#[command(next_help_heading = "Proving")]
pub struct ProveFlags {
    /// Print and audit what children are refused, with the grant that would allow it
    #[arg(long)]
    explain: bool,
    /// Exit with 126 if anything was denied that the policy does not tolerate; it implies --explain
    #[arg(long)]
    fail_on_deny: bool,
    /// Add the narrowest grants for what the run used to this policy file; it grants nothing itself
    #[arg(long, value_name = "FILE")]
    learn: Option<PathBuf>,
}

/// What those flags keep while a run lasts.
pub struct Proof {
    flags: ProveFlags,
    trace: Trace,
    draft: Option<PolicyDraft>,
    has_child_failed: Arc<AtomicBool>,
}

impl ProveFlags {
    fn watches(&self) -> bool {
        self.explain || self.fail_on_deny || self.learn.is_some()
    }

    /// Call it before any observer that can fail is added.
    pub fn attach(self, run: Run, policy: &Policy, notices: &Notices) -> Result<(Run, Proof)> {
        let open = |path| PolicyDraft::open(path).with_context(|| cannot_learn(path));
        let draft = self.learn.as_deref().map(open).transpose()?;
        let (trace, has_child_failed) = (Trace::new(policy), Arc::<AtomicBool>::default());
        let is_traced = self.fail_on_deny || draft.is_some();
        let run = if is_traced { run.trace(&trace) } else { run.watch_children(self.explain) };

        let (said, policy, failed) = (Once::new(notices), policy.clone(), has_child_failed.clone());
        let shows_tolerated = self.explain;
        let run = run.audit(move |event| {
            if let AuditEventKind::ChildEnd { status: Some(status), .. } = event.kind {
                failed.fetch_or(is_failure(status), Relaxed);
            }
            match denial(event) {
                Some(denial) if !event.is_tolerated_by(&policy) => {
                    said.say(format!("denied {denial}"))
                }
                Some(denial) if shows_tolerated => said.say(format!("tolerated {denial}")),
                _ => {}
            }
            Ok(())
        });
        Ok((run, Proof { flags: self, trace, draft, has_child_failed }))
    }
}

impl Proof {
    /// Says what there is to say, and returns the status to exit with in place of `code`.
    pub fn conclude(self, report: &Report, mut code: u8, notices: &Notices) -> u8 {
        let Self { flags, trace, draft, has_child_failed } = self;
        let has_finished = !matches!(report.outcome, Outcome::TimedOut | Outcome::Cancelled);
        if !flags.watches() && has_finished && code != 0 && has_child_failed.load(Relaxed) {
            notices.say("a child failed: --explain shows whether it was refused something");
        }
        let denials = trace.denials();
        if let (Some(draft), Some(path)) = (draft, &flags.learn) {
            let shown = printable(&path.to_string_lossy());
            match draft.save(&trace, report.success()).with_context(|| cannot_learn(path)) {
                Ok(()) if report.success() => notices.say(format!("wrote {shown}: review it")),
                Ok(()) => notices.say(format!(
                    "wrote {shown}, but the run failed, so it may lack grants and tolerates nothing new"
                )),
                Err(error) => {
                    notices.say(describe_error(&error));
                    code = NOT_SAVED;
                }
            }
        }
        if flags.fail_on_deny && !denials.is_empty() {
            let list = denials.iter().filter_map(denial).map(|line| format!("\n  {line}"));
            let rest = if trace.is_complete() { "" } else { "\n  and perhaps more" };
            notices
                .say(format!("denied, and not under `tolerate`:{}{rest}", String::from_iter(list)));
            code = if has_finished { DENIED } else { code };
        }
        code
    }
}

fn cannot_learn(path: &Path) -> String {
    format!("cannot learn into {}", path.display())
}

/// The host kills a child that the guest drops, and SIGPIPE is how a pipeline's writer normally ends.
fn is_failure(status: ExitStatus) -> bool {
    match status {
        ExitStatus::Code(code) => code != 0,
        ExitStatus::Signal(signal) => ![SIGKILL, SIGPIPE].contains(&signal.into()),
    }
}

/// What was denied, why, and to which program, unless the event is no denial worth a message.
fn denial(event: &AuditEvent) -> Option<String> {
    let AuditEventKind::Decision { request, decision, .. } = &event.kind else { return None };
    let is_news = decision.verdict == Verdict::Deny && !decision.is_probe;
    is_news.then(|| match &event.child {
        Some(child) => {
            explain(format_args!("{request} (by {})", printable(&child.program)), decision)
        }
        None => explain(request, decision),
    })
}
