//! A jail, together with the handlers that answer its system calls.

use std::sync::Arc;

use nix::errno::Errno;

use super::handler::{Answer, Extras, Handler};
use super::handlers;
use super::syscall::Syscall;
use crate::base::error::{Doing, Result};
use crate::confine::folders::PrivateFolders;
use crate::confine::jail::Jail;
use crate::confine::seccomp::filter::{Profile, Wanted};
use crate::confine::sys::reap::Spent;
use crate::confine::view::View;
use crate::policy::{Policy, Rule};

pub(crate) struct BrokeredJail {
    pub(super) jail: Arc<Jail>,
    /// What the filter is built from. None if children are not confined.
    pub profile: Option<Profile>,
    /// For every child. The policy's own variables override them.
    pub variables: Vec<(String, String)>,
    handlers: Vec<(Vec<Wanted>, Arc<dyn Handler>)>,
}

impl std::ops::Deref for BrokeredJail {
    type Target = Jail;

    fn deref(&self) -> &Jail {
        &self.jail
    }
}

impl BrokeredJail {
    pub fn new(
        policy: &Policy,
        rule: &Rule,
        mut folders: PrivateFolders,
        extras: Extras,
        spent: &Arc<Spent>,
    ) -> Result<Self> {
        let Extras { handlers: mut all, connector, shares_signals, mut variables, files } = extras;
        folders.provide(files)?;
        variables.extend_from_slice(&folders.provided.variables);
        let jail = Arc::new(Jail::new(policy, rule, folders, connector.is_some(), spent)?);
        let Some(setting) = jail.setting().cloned() else {
            return Ok(Self { jail, profile: None, variables, handlers: Vec::new() });
        };
        if let (Some(connector), Some(gateway)) = (&connector, &jail.gateway) {
            connector.serve_lookups(gateway.lookups.try_clone().doing("cannot start a resolver")?);
        }
        let has_own_tmp = jail.view.as_ref().is_some_and(View::has_own_tmp);
        all.extend(handlers::standard(&setting, has_own_tmp, shares_signals, connector));
        let handlers = Vec::from_iter(all.into_iter().map(|it| (it.calls(), it)));
        let profile = Profile {
            setting,
            wanted: handlers.iter().flat_map(|(wanted, _)| wanted.clone()).collect(),
            reports_refusals: handlers.iter().any(|(_, handler)| handler.wants_refusals()),
        };
        Ok(Self { jail, profile: Some(profile), variables, handlers })
    }

    /// The answer of the first handler that has one.
    pub(super) fn handle(&self, call: &Syscall) -> Option<Answer> {
        let is_wanted = |wanted: &Wanted| wanted.covers(call.number, &call.args);
        let mut willing = self.handlers.iter().filter(|(wanted, _)| wanted.iter().any(is_wanted));
        willing.find_map(|(_, handler)| handler.handle(call))
    }

    /// Lets the caller go on.
    pub(super) fn answer(&self, call: &Syscall, answer: Answer) {
        match answer {
            Answer::Proceed => call.proceed(),
            Answer::Later(work) => self.answer(call, work(call)),
            Answer::Return(result) => call.finish(result.map(|()| 0)),
            Answer::Number(number) => call.finish(Ok(number)),
            Answer::Refuse(errno) => self.refuse(call, errno),
            Answer::Descriptor { fd, close_on_exec } => call.finish_with(&fd, close_on_exec),
        }
    }

    pub(super) fn report_missed(&self, cause: &str) {
        self.handlers.iter().for_each(|(_, handler)| handler.missed(cause));
    }

    fn refuse(&self, call: &Syscall, errno: Errno) {
        self.handlers.iter().for_each(|(_, handler)| handler.refused(call, errno));
        call.finish(Err(errno));
    }
}
