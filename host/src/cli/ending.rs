//! What the host says when a run is over, and the status that it exits with.

use std::collections::HashMap;
use std::hash::Hash;

use lockgate::{Node, Outcome, Report, TotalLimit};

use crate::notices::Notices;
use crate::signals;

pub const TIMED_OUT: u8 = 124;
pub const NOT_STARTED: u8 = 125;
const TRAPPED: u8 = 134;
const OVER_LIMIT: u8 = 137;

/// A large team may be doing more different things than anyone would read.
const MAX_ACTIVITIES: usize = 32;

pub fn conclude(report: &Report, node: Node, notices: &Notices) -> u8 {
    for (outcome, workers) in group(report.workers.iter().map(|it| Some(it.to_string()))) {
        let first = workers[0];
        // The status tells of an exit, except where a launcher gathers several nodes' into one.
        let is_worth_saying = match report.workers[first] {
            Outcome::Trapped(_) | Outcome::NotStarted(_) => true,
            Outcome::Exited(code) => code != 0 && node.count() > 1,
            _ => false,
        };
        if is_worth_saying {
            notices.say(format_args!("worker {first} {outcome}"));
        }
    }
    if let Some(cause) = &report.lost_output {
        notices.say(cause);
    }
    match report.outcome {
        Outcome::TimedOut => {
            notices.say("the run timed out: see --timeout");
            say_what_each_was_doing(report, notices);
            TIMED_OUT
        }
        Outcome::Cancelled => {
            notices.say("the run was interrupted");
            say_what_each_was_doing(report, notices);
            signals::exit_code().unwrap_or(NOT_STARTED)
        }
        Outcome::OverLimit(limit) => over_limit(limit, notices),
        // The guest most likely failed because it could not write.
        _ if report.lost_output.is_some() => NOT_STARTED,
        Outcome::Exited(code) => code,
        Outcome::Trapped(_) => TRAPPED,
        _ => NOT_STARTED,
    }
}

pub fn over_limit(limit: TotalLimit, notices: &Notices) -> u8 {
    notices
        .say(format_args!("the children passed their {limit}, and were killed: see --max-{limit}"));
    OVER_LIMIT
}

fn say_what_each_was_doing(report: &Report, notices: &Notices) {
    let groups = group(report.stats.iter().map(|it| Some((it.stopped_while.as_ref()?, &it.stack))));
    for ((activity, stack), workers) in groups.iter().take(MAX_ACTIVITIES) {
        let stack = stack.as_ref().map(|stack| format!(":\n{stack}")).unwrap_or_default();
        notices.say(match workers[..] {
            [only] => format!("worker {only} was {activity}{stack}"),
            _ => format!("workers {} were {activity}{stack}", ranges(workers)),
        });
    }
    if groups.len() > MAX_ACTIVITIES {
        notices.say("the other workers are not shown: --report has them all");
    }
}

/// The workers that have each value, in the order of the first of them.
fn group<V: Eq + Hash>(values: impl Iterator<Item = Option<V>>) -> Vec<(V, Vec<usize>)> {
    let mut groups: HashMap<V, Vec<usize>> = HashMap::new();
    for (worker, value) in values.enumerate() {
        if let Some(value) = value {
            groups.entry(value).or_default().push(worker);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, workers)| workers[0]);
    groups
}

/// Such as `0-3, 7`.
fn ranges(workers: &[usize]) -> String {
    let runs = workers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(", ")
}
