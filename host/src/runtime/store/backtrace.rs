//! A guest's stack as text, starting at the guest's own code.

use wasmtime::WasmBacktrace;

use crate::base::text;

const MAX_FRAMES: usize = 32;
/// A guest names its own functions and files, so those could hold anything, at any length.
const MAX_LINE_CHARS: usize = 400;

/// Rust's standard library, and the generated bindings beneath it.
const LIBRARY_CRATES: &[&str] =
    &["std", "core", "alloc", "__rustc", "panic_abort", "wasi", "wasip2"];
/// How the names start of what the C library and the component tools put on top of a stack.
const LIBRARY_FUNCTIONS: &[&str] = &[
    "__wasi",
    "__assert_fail",
    "rust_panic",
    "indirect-",
    "adapt-",
    "poll_method_",
    "streams_method_",
    "wasi_snapshot_preview1",
];
const C_FUNCTIONS: &[&str] =
    &["abort", "raise", "read", "write", "poll", "nanosleep", "clock_nanosleep"];

/// Rust's start-up code lies beneath this function.
const END_OF_MAIN: &str = "__rust_begin_short_backtrace";

/// A frame, or a function that was inlined into one.
struct Frame<'a> {
    function: &'a str,
    location: Option<&'a str>,
}

pub(crate) fn describe(backtrace: &WasmBacktrace) -> String {
    // Only Wasmtime's own text has the names demangled.
    let text = backtrace.to_string();
    let frames = parse(&text);
    let first_own = frames.iter().position(|frame| !is_library(frame.function)).unwrap_or(0);
    let end = frames.iter().rposition(|frame| frame.function.contains(END_OF_MAIN));
    let own = &frames[first_own..end.filter(|&end| end > first_own).unwrap_or(frames.len())];
    let shown = |text: &str| text::escaped(&String::from_iter(text.chars().take(MAX_LINE_CHARS)));
    let lines = own.iter().take(MAX_FRAMES).enumerate().map(|(depth, frame)| {
        let location = frame.location.map(|at| format!(" at {}", shown(at))).unwrap_or_default();
        format!("  {depth:>2}: {}{location}", shown(without_hash(frame.function)))
    });
    Vec::from_iter(lines).join("\n")
}

/// Each frame is `N: OFFSET - [MODULE!]FUNCTION`. A line `- FUNCTION` follows for each function that
/// it was inlined into, and any of these may have a line `at FILE:LINE`.
fn parse(text: &str) -> Vec<Frame<'_>> {
    let mut frames: Vec<Frame<'_>> = Vec::new();
    for line in text.lines().skip(1).map(str::trim_start) {
        if let (Some(location), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
            frame.location = Some(location);
        } else if let Some((_, name)) = line.split_once("- ") {
            // In a Rust path, `!` is the type of a function that never returns.
            let named = name.split_once('!').filter(|(module, _)| !module.contains("::"));
            frames.push(Frame { function: named.map_or(name, |it| it.1), location: None });
        }
    }
    frames
}

/// Rust's symbols end in `::h` and sixteen digits.
fn without_hash(function: &str) -> &str {
    let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|it| it.is_ascii_hexdigit());
    function.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(function, |(name, _)| name)
}

fn is_library(function: &str) -> bool {
    let path = function.trim_start_matches(['<', '&']);
    let first_word = path.split([':', '[', ' ']).next().unwrap_or_default();
    LIBRARY_CRATES.contains(&first_word) && path.contains("::")
        || C_FUNCTIONS.contains(&function)
        || LIBRARY_FUNCTIONS.iter().any(|start| function.starts_with(start))
}
