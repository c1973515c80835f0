//! A guest's stack as text, starting at the guest's own code.

use wasmtime::WasmBacktrace;

use crate::base::text;

const MAX_FRAMES: usize = 32;
/// A guest names its own functions and files, so those could hold anything, at any length.
const MAX_LINES_PER_FRAME: usize = 16;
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

/// The functions that were inlined into one frame, innermost first.
type Frame<'a> = Vec<Call<'a>>;

struct Call<'a> {
    function: &'a str,
    location: Option<&'a str>,
}

pub(super) fn describe(backtrace: &WasmBacktrace) -> String {
    // Only Wasmtime's own text has the names demangled.
    let text = backtrace.to_string();
    let frames = parse(&text);
    let calls = Vec::from_iter(frames.iter().flat_map(|it| it.iter().take(MAX_LINES_PER_FRAME)));
    let first_own = calls.iter().position(|call| !is_library(call.function)).unwrap_or(0);
    let shown = |text: &str| text::escaped(&String::from_iter(text.chars().take(MAX_LINE_CHARS)));
    let lines = calls[first_own..].iter().take(MAX_FRAMES).enumerate().map(|(depth, call)| {
        let location = call.location.map(|at| format!(" at {}", shown(at))).unwrap_or_default();
        format!("  {depth:>2}: {}{location}", shown(call.function))
    });
    Vec::from_iter(lines).join("\n")
}

fn parse(text: &str) -> Vec<Frame<'_>> {
    let mut frames: Vec<Frame<'_>> = Vec::new();
    for line in text.lines().skip(1).map(str::trim_start) {
        if let Some(location) = line.strip_prefix("at ") {
            if let Some(call) = frames.last_mut().and_then(|frame| frame.last_mut()) {
                call.location = Some(location);
            }
        } else if let Some(function) = line.strip_prefix("- ") {
            if let Some(frame) = frames.last_mut() {
                frame.push(Call { function, location: None });
            }
        } else if let Some((_offset, name)) = line.split_once(" - ") {
            let function = name.split_once('!').map_or(name, |(_module, function)| function);
            frames.push(vec![Call { function, location: None }]);
        }
    }
    frames
}

fn is_library(function: &str) -> bool {
    let path = function.trim_start_matches(['<', '&']);
    let first_word = path.split([':', '[', ' ']).next().unwrap_or_default();
    LIBRARY_CRATES.contains(&first_word) && path.contains("::")
        || C_FUNCTIONS.contains(&function)
        || LIBRARY_FUNCTIONS.iter().any(|start| function.starts_with(start))
}
