#![no_main]

#[path = "../../host/src/policy/net/template.rs"]
mod template;

use template::{Part, parts};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let written = |part: &Part| match part {
        Part::Text(text) => text.replace('$', "$$"),
        Part::Variable(name) => format!("${{{name}}}"),
    };
    if let Ok(parts) = parts(text) {
        assert_eq!(String::from_iter(parts.iter().map(written)), text);
    }
    assert!(parts(&text.replace('$', "$$")).is_ok());
});
