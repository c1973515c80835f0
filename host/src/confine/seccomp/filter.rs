//! The seccomp filter of a group of jails: the fixed rules, and the calls that handlers want.
//!
//! It is installed once, on the thread that starts children, since compiling it for each would add a
//! fifth or more to a spawn.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use nix::libc::{self, c_long};

use super::bpf::{self, Action, Test};
use super::listener::Listener;
use super::rules::{self, Rule, Setting};

/// `mseal`. Later calls (`*xattrat`, `file_setattr`, whatever comes next) and x32's appear not to exist.
const LAST_REVIEWED: u32 = 462;

/// What a new child must do before it becomes the program, and the program may not, or not unseen.
/// Each comes with an argument that it does not use.
const KEYED: &[(c_long, usize)] = &[
    (libc::SYS_setns, 5),
    (libc::SYS_clone, 4),
    (libc::SYS_prlimit64, 5),
    (libc::SYS_ioctl, 5),
    (libc::SYS_execve, 5),
    (libc::SYS_execveat, 5),
];

/// A system call that a handler wants to see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    number: c_long,
    test: Option<Test>,
}

impl Wanted {
    pub fn all(number: c_long) -> Self {
        Self { number, test: None }
    }

    pub fn when(number: c_long, test: Test) -> Self {
        Self { number, test: Some(test) }
    }

    pub fn covers(&self, number: c_long, args: &[u64; 6]) -> bool {
        self.number == number && self.test.as_ref().is_none_or(|test| test.holds(args))
    }
}

/// All that a filter depends on. Jails with equal profiles can share one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    pub(crate) setting: Setting,
    pub(crate) wanted: Vec<Wanted>,
    pub(crate) reports_refusals: bool,
}

pub(crate) struct Filter {
    profile: Profile,
    rules: BTreeMap<c_long, Rule>,
    /// Exempts the calls in [`KEYED`]. `execve` leaves a child no way to learn it.
    pub key: u64,
}

impl Filter {
    pub fn new(profile: Profile) -> Self {
        let rules = rules::all(&profile.setting).into_iter().map(|rule| (rule.number, rule));
        Self { rules: rules.collect(), profile, key: RandomState::new().hash_one(()) }
    }

    pub fn install(&self) -> nix::Result<Listener> {
        let fixed = |rule: &Rule| match rule.action.clone() {
            action if self.profile.reports_refusals => action.notifying_of_refusals(),
            action => action,
        };
        let mut actions: BTreeMap<c_long, Action> =
            self.rules.values().map(|rule| (rule.number, fixed(rule))).collect();
        for wanted in &self.profile.wanted {
            let action = actions.entry(wanted.number).or_insert(Action::Allow);
            *action = match wanted.test.clone() {
                Some(test) => Action::when(test, Action::Notify, action.clone()),
                None => Action::Notify,
            };
        }
        for (number, argument) in KEYED {
            if let Some(action) = actions.get_mut(number) {
                *action = Action::when_exactly(*argument, self.key, Action::Allow, action.clone());
            }
        }
        // The filter tries each number in turn, and opening is by far the most frequent of them.
        let opening = actions.remove_entry(&libc::SYS_openat);
        Listener::install(&bpf::program(opening.into_iter().chain(actions), LAST_REVIEWED))
    }

    pub(crate) fn hands_over_every_open(&self) -> bool {
        self.profile.wanted.contains(&Wanted::all(libc::SYS_openat))
    }

    /// What becomes of a call that no handler answers.
    pub(crate) fn action(&self, number: c_long, args: &[u64; 6]) -> &Action {
        self.rules.get(&number).map_or(&Action::Allow, |rule| rule.action.given(args))
    }

    /// Whether the call exists, and the sandbox refuses it for no arguments.
    pub fn always_allows(&self, number: c_long) -> bool {
        number <= LAST_REVIEWED.into()
            && self.rules.get(&number).is_none_or(|rule| !rule.action.can_refuse())
    }

    /// Every call that can be refused has a name here.
    pub(crate) fn name(&self, number: c_long) -> &'static str {
        self.rules.get(&number).map_or("unknown", |rule| rule.name)
    }
}
