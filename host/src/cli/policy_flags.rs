//! The flags that make up a policy, which `run`, `exec`, `serve` and `check` share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use lockgate::{Limits, Node, Policy, PolicyBuilder, PrivateView, RunRule};
use serde_json::Value;

use crate::delegation::{self, Delegation};
use crate::limit_table::{Count, Optional, Size, Time, Unit};

#[derive(clap::Args)]
#[command(next_help_heading = "Grants")]
pub struct PolicyFlags {
    /// Start from this policy file; the other flags add to it
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Let the guest and its children read a file, or all beneath a folder
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let them read and write it
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let them read it, and the guest map it: your word that it will not change during the run
    #[arg(long, value_name = "PATH")]
    allow_map: Vec<PathBuf>,
    /// Let them see the names beneath a folder, but not the contents
    #[arg(long, value_name = "PATH")]
    allow_list: Vec<PathBuf>,
    /// Let children read and run what is there, such as a toolchain
    #[arg(long, value_name = "PATH")]
    allow_exec: Vec<PathBuf>,
    /// Take an existing file or folder out of every grant
    #[arg(long, value_name = "PATH")]
    deny_read: Vec<PathBuf>,
    /// Leave it at most readable
    #[arg(long, value_name = "PATH")]
    deny_write: Vec<PathBuf>,
    /// Take all that matches a .gitignore pattern out of every grant, such as '.env*'
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<String>,
    /// Let the guest and its children connect to a name, *.name, an address or a CIDR range
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_net: Vec<String>,
    /// Let the guest or a child accept TCP connections there [default address: 127.0.0.1]
    #[arg(long, value_name = "[ADDRESS:]PORT")]
    allow_listen: Vec<String>,
    /// Make outgoing connections through this HTTP proxy, or with `env`, the one in https_proxy and http_proxy
    #[arg(long, value_name = "URL|env")]
    upstream_proxy: Option<String>,
    /// Let the guest open this inherited descriptor as fd:///N
    #[arg(long, value_name = "N")]
    allow_fd: Vec<u32>,
    /// Let the guest start a program: with any arguments, or with those that fit the patterns
    ///
    /// `*` is one argument that does not start with `-`, `?` is any one, and a final `**` is any rest.
    #[arg(long, value_name = "'PROGRAM [PATTERN]...'", value_parser = parse_rule)]
    allow_run: Vec<RunRule>,
    /// Let the guest run any line under bash, confined like any other child
    #[arg(long)]
    allow_shell: bool,
    /// Let the guest learn the CPU's shape
    #[arg(long)]
    allow_cpu_info: bool,
    /// Let the guest read and write a folder, under another name if one is given
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<String>,
    /// The same, for reading only
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir_ro: Vec<String>,
    /// Set a variable for the guest, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Set a variable for all children, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]")]
    child_env: Vec<String>,
    /// Put a folder first in children's PATH; it grants nothing
    #[arg(long, value_name = "DIR")]
    child_path: Vec<PathBuf>,
    /// Whether children get their own /tmp, /proc and processes [default: auto]
    #[arg(long, value_name = "auto|require|off")]
    private_view: Option<PrivateView>,
    /// Start children with all of your own rights, as on a kernel that cannot confine them
    #[arg(long)]
    unconfined_children: bool,
    /// Append a JSON line for each decision; %n stands for the node's index
    #[arg(long, value_name = "FILE")]
    audit: Option<String>,
    #[command(flatten)]
    limits: LimitFlags,
    /// A cgroup v2 folder in which Lockgate may make its own, so that total memory and processes are exact
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Refuse to start children where total memory or processes would only be sampled
    #[arg(long)]
    exact_limits: bool,
}

macro_rules! define_limit_flags {
    ($(
        $(#[$doc:meta])*
        $field:ident: $type:ty = $default:expr, $unit:ty, $key:literal, $flag:literal, $help:literal;
    )*) => {
        #[derive(clap::Args)]
        #[command(next_help_heading = "Limits")]
        struct LimitFlags {
            $(
                #[arg(id = $flag, long = $flag, help = $help)]
                #[arg(value_name = <$unit>::NAME, value_parser = <$unit>::parse)]
                $field: Option<<$unit as Unit>::Value>,
            )*
        }

        impl LimitFlags {
            fn apply(self, limits: &mut Limits) {
                $(limits.$field = self.$field.unwrap_or(limits.$field);)*
            }
        }

        /// Each limit by its key: in bytes, seconds or units, and as people write it.
        pub fn describe_limits(limits: &Limits) -> Vec<(&'static str, Option<(Value, String)>)> {
            vec![$(($key, <$unit>::describe(&limits.$field)),)*]
        }
    };
}
with_limit_table!(define_limit_flags);

impl PolicyFlags {
    pub fn audit_path(&self, node: Node) -> Option<PathBuf> {
        Some(self.audit.as_ref()?.replace("%n", &node.index().to_string()).into())
    }

    pub fn policy(self) -> Result<Policy> {
        let mut builder = Policy::builder().name_flags_in_errors();
        builder = self.policy.iter().fold(builder, PolicyBuilder::file);
        builder = self.allow_read.iter().fold(builder, PolicyBuilder::read);
        builder = self.allow_write.iter().fold(builder, PolicyBuilder::write);
        builder = self.allow_map.iter().fold(builder, PolicyBuilder::map);
        builder = self.allow_list.iter().fold(builder, PolicyBuilder::list);
        builder = self.allow_exec.iter().fold(builder, PolicyBuilder::exec);
        builder = self.deny_read.iter().fold(builder, PolicyBuilder::deny_read);
        builder = self.deny_write.iter().fold(builder, PolicyBuilder::deny_write);
        builder = self.hide.iter().fold(builder, PolicyBuilder::hide);
        builder = self.allow_net.iter().fold(builder, PolicyBuilder::net);
        builder = self.allow_listen.iter().fold(builder, PolicyBuilder::listen);
        builder = self.upstream_proxy.iter().fold(builder, PolicyBuilder::upstream_proxy);
        builder = self.allow_fd.into_iter().fold(builder, PolicyBuilder::inherited_fd);
        builder = self.allow_run.into_iter().fold(builder, PolicyBuilder::run);
        builder = self.dir.iter().fold(builder, |builder, dir| builder.dir_from_text(dir, true));
        builder =
            self.dir_ro.iter().fold(builder, |builder, dir| builder.dir_from_text(dir, false));
        builder = self.child_env.iter().fold(builder, PolicyBuilder::child_env);
        builder = self.child_path.iter().fold(builder, PolicyBuilder::child_path);
        builder = self.private_view.into_iter().fold(builder, PolicyBuilder::private_view);
        for variable in &self.env {
            builder = match variable.split_once('=') {
                Some((name, value)) => builder.env(name, value),
                None => builder.pass_env(variable),
            };
        }
        if self.allow_shell {
            builder = builder.shell();
        }
        if self.allow_cpu_info {
            builder = builder.cpu_info();
        }
        if self.unconfined_children {
            builder = builder.unconfined_children();
        }
        if self.exact_limits {
            builder = builder.exact_limits();
        }
        let policy = builder.limits(move |limits| self.limits.apply(limits)).build()?;
        Ok(self.cgroup.iter().try_fold(policy, |policy, folder| policy.in_cgroup(folder))?)
    }

    /// The policy, with the command's own cgroup if a limit can use that.
    pub fn policy_for_children(self) -> Result<(Policy, Option<Delegation>)> {
        let policy = self.policy()?;
        let Limits { total_memory, total_processes, .. } = policy.limits();
        let can_use_cgroup = total_memory.or(*total_processes).is_some();
        Ok(if can_use_cgroup { delegation::adopt(policy) } else { (policy, None) })
    }
}

fn parse_rule(line: &str) -> Result<RunRule> {
    let words = shell_words::split(line)?;
    let (program, pattern) = words.split_first().context("it names no program")?;
    let rule = RunRule::new(program);
    Ok(if pattern.is_empty() { rule } else { rule.args(pattern) })
}
