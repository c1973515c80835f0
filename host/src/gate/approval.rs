//! Grants that the embedder makes at run time, each for one request.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use crate::policy::{
    Access, GrantedFile, Located, Origin, Permit, Policy, Request, Rule, Ruling, RunRule, overlap,
    real_path,
};

const RULE: &str = "approved";
/// A guest that has asked this many distinct questions gets no more.
const MAX_QUESTIONS: usize = 256;

pub(crate) type Approver =
    Arc<dyn Fn(Request) -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync>;

pub(crate) fn approver<F>(hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Approver
where
    F: Future<Output = bool> + Send + 'static,
{
    Arc::new(move |request| Box::pin(hook(request)))
}

/// One worker's questions and their answers, so that each is asked once.
pub(crate) struct Approvals {
    approver: Approver,
    /// What no approval may make writable: mapped files and the code cache.
    protected: Arc<[PathBuf]>,
    answers: HashMap<Request, bool>,
    rules: HashMap<Request, Arc<Rule>>,
}

impl Approvals {
    pub fn new(approver: Approver, protected: Arc<[PathBuf]>) -> Self {
        Self { approver, protected, answers: HashMap::new(), rules: HashMap::new() }
    }

    /// Some if the request is approved.
    async fn ask(&mut self, request: &Request) -> Option<()> {
        if !self.answers.contains_key(request) && self.answers.len() < MAX_QUESTIONS {
            let answer = (self.approver)(request.clone()).await;
            self.answers.insert(request.clone(), answer);
        }
        self.answers.get(request)?.then_some(())
    }

    pub async fn plain(&mut self, request: &Request) -> Option<Ruling<()>> {
        self.ask(request).await.map(|()| Ruling::allow(RULE, ()))
    }

    /// Asks about the real path, so that a planted link cannot pass one file off as another.
    pub async fn file(
        &mut self,
        policy: &Policy,
        access: Access,
        uri: &str,
    ) -> Option<Ruling<GrantedFile>> {
        let real = real_path(&policy.cwd().join(Policy::path_of(uri)?));
        let shown = real.to_str()?.to_owned();
        let request = match access {
            Access::Write if self.protected.iter().any(|root| overlap(root, &real)) => return None,
            Access::Write => Request::Write(shown),
            _ => Request::Read(shown),
        };
        self.ask(&request).await?;
        Some(Ruling::allow(RULE, GrantedFile::Path(locate_exactly(&real))))
    }

    pub async fn launch(&mut self, policy: &Policy, request: &Request) -> Option<Ruling<Permit>> {
        let launch = &request.launch()?;
        if !self.rules.contains_key(request) {
            let (names, origin) = (launch.env.keys(), Origin::new(RULE));
            let rule = match launch.program {
                Some(program) => {
                    let rule =
                        names.fold(RunRule::exactly(program, launch.args), RunRule::guest_env);
                    Rule::implicit(&rule, policy.cwd(), origin)
                }
                None => Rule::shell(names.cloned().collect(), origin),
            };
            let rule = rule.ok()?;
            self.ask(request).await?;
            self.rules.insert(request.clone(), rule.into());
        }
        Some(policy.decide_launch_under(self.rules.get(request)?, launch))
    }
}

/// Follows no link, since one could have appeared while the question was open.
fn locate_exactly(real: &Path) -> Located {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match (openat2(AT_FDCWD, real, how), real.parent(), real.file_name()) {
        (Ok(found), ..) => Located::Existing(found.into()),
        (Err(Errno::ENOENT), Some(parent), Some(name)) => {
            openat2(AT_FDCWD, parent, how).map_or_else(Located::Unreachable, |folder| {
                Located::Vacant { folder, name: name.into() }
            })
        }
        (Err(errno), ..) => Located::Unreachable(errno),
    }
}
