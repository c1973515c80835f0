//! What the embedder sets on a run, a plugin or a context of its own.

use crate::collective::Node;
use crate::gate::{Approver, Observer};
use crate::stdio::{Input, Output};
use crate::wait::CancelToken;

/// The settings that all builders have in common.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub stdin: Input,
    pub stdout: Output,
    pub stderr: Output,
    pub node: Node,
    /// The embedder's token. Lockgate never cancels it.
    pub cancel: CancelToken,
    pub observers: Vec<Observer>,
    pub approver: Option<Approver>,
    pub watch_children: bool,
    pub measure_children: bool,
    /// True if other scopes write to the same streams, so that even a lone guest keeps its lines whole.
    pub whole_lines: bool,
}

/// Defines the builder methods for an `options` field.
macro_rules! guest_option_methods {
    () => {
        /// Sets stdin, which children can inherit. In a [`Run`](crate::Run), worker 0 gets it.
        pub fn stdin(mut self, input: $crate::stdio::Input) -> Self {
            self.options.stdin = input;
            self
        }

        /// Sets stdout, which children can inherit. In a team, lines are kept whole.
        pub fn stdout(mut self, output: &$crate::stdio::Output) -> Self {
            self.options.stdout = output.clone();
            self
        }

        /// Sets stderr, likewise.
        pub fn stderr(mut self, output: &$crate::stdio::Output) -> Self {
            self.options.stderr = output.clone();
            self
        }

        /// Sets this process's place in a cluster job.
        pub fn node(mut self, node: $crate::collective::Node) -> Self {
            self.options.node = node;
            self
        }

        /// Lets `token` cancel: a [`Run`](crate::Run) ends, every call of a
        /// [`Plugin`](crate::Plugin) fails from then on, and a guest in a store of your own traps in
        /// any Lockgate call that can wait.
        pub fn cancel_token(mut self, token: &$crate::wait::CancelToken) -> Self {
            self.options.cancel = token.clone();
            self
        }

        /// Adds an observer, which is called on the guest's thread for each decision and each child's
        /// end. If it fails, the request is denied and later observers do not hear of it.
        pub fn audit(
            mut self,
            observer: impl Fn(&$crate::gate::AuditEvent) -> std::io::Result<()> + Send + Sync + 'static,
        ) -> Self {
            self.options.observers.push(std::sync::Arc::new(observer));
            self
        }

        /// Reports to the observers what children and their descendants open, start and are refused,
        /// and applies `may-run`. It slows children down, and is no part of their confinement.
        pub fn watch_children(mut self, watch: bool) -> Self {
            self.options.watch_children = watch;
            self
        }

        /// Has `hook` approve or refuse what the policy denies.
        ///
        /// Each guest asks once for each distinct request, and for at most 256. A file's path arrives
        /// absolute, with links resolved, and a program's arguments arrive as written. An approval
        /// covers that request alone, and an approved program is confined to the policy's grants.
        pub fn approve<F>(mut self, hook: impl Fn($crate::policy::Request) -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = bool> + Send + 'static,
        {
            self.options.approver = Some($crate::gate::approver(hook));
            self
        }

        /// Like [`approve`](Self::approve), but the answer can attach grants. It replaces that hook.
        pub fn approve_with<F>(
            mut self,
            hook: impl Fn($crate::policy::Request) -> F + Send + Sync + 'static,
        ) -> Self
        where
            F: Future<Output = $crate::gate::Approval> + Send + 'static,
        {
            self.options.approver = Some($crate::gate::approver(hook));
            self
        }
    };
}
pub(crate) use guest_option_methods;
