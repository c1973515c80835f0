//! Rules for starting programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::pattern::Pattern;
use super::search::{SearchPath, is_executable};
use crate::base::{fd, text};
use crate::policy::net::NetGrant;
use crate::policy::spec::RuleSpec;
use crate::policy::spec::origin::{Sources, Stated};
use crate::policy::{
    Access, CHILD_PATH, Origin, PathGrant, Policy, PolicyError, RuleId, RunRule, real_path,
};

/// A [`RunRule`] with its program and paths resolved and held.
#[derive(Clone)]
pub(crate) struct Rule {
    pub id: RuleId,
    /// What the guest asks for to start it.
    pub name: String,
    pub program: PathGrant,
    /// The program as typed, which is its `argv[0]`.
    pub typed: PathBuf,
    /// The program's absolute path, with its links not followed.
    pub absolute: PathBuf,
    pub is_script: bool,
    pub args: Vec<String>,
    pub(crate) pattern: Pattern,
    /// True if an argument names a file by a relative path. The guest may then not choose the working
    /// directory, in which the same words would name another file.
    pub(crate) names_relative_file: bool,
    pub dir: Option<PathGrant>,
    pub paths: Vec<PathGrant>,
    pub env: BTreeMap<String, String>,
    pub guest_env: BTreeSet<String>,
    pub network: bool,
    pub net: Vec<NetGrant>,
    /// The real paths of the only programs that its descendants should start.
    pub may_run: Option<Vec<PathBuf>>,
    /// Where the names in `may-run` were looked up.
    pub search_path: SearchPath,
    pub origin: Origin,
}

impl Rule {
    /// Whether it was made for one approved command.
    pub fn is_approved(&self) -> bool {
        self.origin.authority == crate::policy::Authority::Approval
    }

    pub(super) fn new(
        id: RuleId,
        rule: &RuleSpec,
        base: &Path,
        sources: &Sources,
        search_path: &SearchPath,
    ) -> Result<Self, PolicyError> {
        let program = rule.program.clone().unwrap_or_default();
        let origin = sources.origin(&program, "run", &rule.flag_value());
        Ok(Self { id, ..Self::at(rule, base, sources, search_path, origin)? })
    }

    /// A rule that was not written anywhere.
    pub fn implicit(rule: &RunRule, base: &Path, origin: Origin) -> Result<Self, PolicyError> {
        Self::at(&rule.0, base, &Sources::Code(Default::default()), &SearchPath::default(), origin)
    }

    fn at(
        rule: &RuleSpec,
        base: &Path,
        sources: &Sources,
        search_path: &SearchPath,
        origin: Origin,
    ) -> Result<Self, PolicyError> {
        let typed = rule.program.clone().unwrap_or_default().value;
        let args = rule.args.clone().unwrap_or_else(|| vec!["**".into()].into());
        let pattern = Pattern::parse(&args.value)
            .map_err(|cause| sources.part(&args, &origin).error(cause))?;
        let args = args.value;

        let absolute =
            search_path.find_program(&typed, base).map_err(|cause| origin.error(cause))?;
        let program = PathGrant::new(Access::Execute, &absolute, None, base, origin.clone())?;
        if !is_executable(&fd::proc_path(&program.held)) {
            return Err(
                origin.error(format_args!("{} is not an executable file", text::path(&absolute)))
            );
        }
        let mut magic = [0; 2];
        let is_script = File::open(fd::proc_path(&program.held))
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok_and(|()| &magic == b"#!");

        let grant = |access: Access, path: &Stated<PathBuf>| {
            PathGrant::new(access, &path.value, None, base, sources.part(path, &origin))
        };
        let dir =
            rule.dir.as_ref().map(|dir| grant(Access::Read, dir)?.folder_only()).transpose()?;
        let mut paths = Vec::new();
        for (access, list) in [
            (Access::Read, &rule.read),
            (Access::Write, &rule.write),
            (Access::List, &rule.list),
            (Access::Execute, &rule.exec),
        ] {
            for path in list {
                paths.push(grant(access, path)?);
            }
        }
        let net = rule.net.iter().map(|net| NetGrant::new(&net.value, sources.part(net, &origin)));
        let net = net.collect::<Result<_, _>>()?;
        let may_run = rule
            .may_run
            .as_ref()
            .map(|programs| Self::may_run(programs, base, sources, search_path));

        for (name, value) in &rule.env {
            check_variable(name, value, &origin)?;
        }
        for name in &rule.guest_env {
            check_variable(name, "", &origin)?;
            if rule.env.contains_key(name) {
                return Err(origin.error(format_args!("{name} is in both `env` and `guest-env`")));
            }
        }
        Ok(Self {
            id: RuleId::new_added(),
            name: rule.name.clone().unwrap_or_else(|| typed.to_string_lossy().into_owned()),
            program,
            typed,
            absolute,
            is_script,
            names_relative_file: args
                .iter()
                .map(Path::new)
                .any(|arg| arg.is_relative() && (arg.is_file() || base.join(arg).is_file())),
            args,
            pattern,
            dir,
            paths,
            env: rule.env.clone(),
            guest_env: rule.guest_env.clone(),
            net,
            may_run: may_run.transpose()?,
            network: rule.network,
            search_path: search_path.clone(),
            origin,
        })
    }

    /// Finds each program as a child would. One that is not there yet may be built later.
    pub(crate) fn may_run(
        programs: &[Stated<PathBuf>],
        base: &Path,
        sources: &Sources,
        search_path: &SearchPath,
    ) -> Result<Vec<PathBuf>, PolicyError> {
        let find = |program: &Stated<PathBuf>| {
            let found = match search_path.look_up(&program.value, CHILD_PATH) {
                Some(found) => found,
                None => search_path.find_program(&program.value, base).map_err(|cause| {
                    sources.origin(program, "may-run", &text::path(&program.value)).error(cause)
                })?,
            };
            Ok(real_path(&found))
        };
        programs.iter().map(find).collect()
    }

    /// The system's bash, never one from the operator's `PATH`.
    pub fn shell(guest_env: BTreeSet<String>, origin: Origin) -> Result<Self, PolicyError> {
        let bash = SearchPath::default()
            .look_up("bash".as_ref(), CHILD_PATH)
            .ok_or_else(|| origin.error(format_args!("there is no bash in {CHILD_PATH}")))?;
        let rule = guest_env.into_iter().fold(RunRule::new(bash), RunRule::guest_env);
        let rule = Self::implicit(&rule, Path::new("/"), origin)?;
        Ok(Self { name: "bash".into(), typed: "bash".into(), ..rule })
    }
}

impl Policy {
    /// A rule that is no part of this policy, whose program is found as the policy's own are.
    pub(crate) fn rule_for_program(
        &self,
        rule: &RunRule,
        origin: Origin,
    ) -> Result<Rule, PolicyError> {
        Rule::at(&rule.0, self.cwd(), &Sources::Code(self.wording()), &self.0.search_path, origin)
    }
}

/// The values of variables are left out, since they may be secrets.
impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("id", &self.id)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

pub(super) fn check_variable(name: &str, value: &str, origin: &Origin) -> Result<(), PolicyError> {
    if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
        let name = text::word(name);
        return Err(
            origin.error(format_args!("variable {name} needs a name with no `=`, and no NUL"))
        );
    }
    Ok(())
}
