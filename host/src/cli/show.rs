//! Text for a terminal.

use lockgate::{Decision, Request};

/// `text` on one line, with control characters written as escapes.
pub fn printable(text: &str) -> String {
    let show = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect()
}

/// Indented JSON, which would otherwise let some control characters through.
pub fn printable_json(value: &serde_json::Value) -> String {
    let show = |c: char| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("{value:#}\n").chars().map(show).collect()
}

/// The request, then the rule behind the answer, and for a denial why and what would grant it.
pub fn explain(request: &Request, decision: &Decision) -> String {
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
