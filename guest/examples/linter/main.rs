//! A linting plugin. It is ordinary Rust, and needs nothing of Lockgate's.
#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "generated exports need it")]

wit_bindgen::generate!({ path: "examples/linter", world: "linter" });

const MAX_COLUMNS: usize = 100;

struct Linter;

export!(Linter);

impl Guest for Linter {
    fn lint(path: String) -> Result<Vec<Finding>, String> {
        let text = std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        let finding = |(text, line)| Some(Finding { line, message: fault_of(text)?.into() });
        Ok(text.lines().zip(1..).filter_map(finding).collect())
    }
}

fn fault_of(line: &str) -> Option<&'static str> {
    if line.ends_with(char::is_whitespace) {
        Some("trailing whitespace")
    } else {
        (line.chars().count() > MAX_COLUMNS).then_some("the line is too long")
    }
}
