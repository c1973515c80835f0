//! Text for a terminal.

use std::fmt::Display;

use lockgate::Decision;

pub use crate::printable::escaped as printable;
use crate::printable::escaped_json;

/// An error and its causes on one line. The library's messages already end with their cause.
pub fn describe_error(error: &anyhow::Error) -> String {
    let join = |line: String, cause: String| {
        let wording = cause.split(" (os error ").next().unwrap_or(&cause);
        if line.contains(wording) { line } else { format!("{line}: {cause}") }
    };
    printable(&error.chain().map(ToString::to_string).reduce(join).unwrap_or_default())
}

/// Indented JSON that is safe to print.
pub fn printable_json(value: &serde_json::Value) -> String {
    escaped_json(&format!("{value:#}\n"))
}

/// The request, then the rule behind the answer, and for a denial why and what would grant it.
pub fn explain(request: impl Display, decision: &Decision) -> String {
    let Decision { rule, reason, remedy, .. } = decision;
    let rule = match reason {
        Some(reason) if rule == "default" => reason.clone(),
        Some(reason) => format!("{reason} ({rule})"),
        None => format!("by {rule}"),
    };
    match remedy {
        Some(remedy) => format!("{request}: {rule}; grant it with {remedy}"),
        None => format!("{request}: {rule}"),
    }
}
