#![no_main]

#[path = "../../host/src/policy/grant/pattern.rs"]
mod pattern;

use pattern::Pattern;

libfuzzer_sys::fuzz_target!(|input: (Vec<String>, Vec<String>)| {
    let (words, arguments) = input;
    let literals: Vec<String> = words.iter().map(|word| Pattern::literal(word)).collect();
    let exactly = Pattern::parse(&literals).unwrap();
    assert!(exactly.matches(&words));
    assert_eq!(exactly.matches(&arguments), arguments == words);

    if Pattern::parse(&words).is_ok_and(|pattern| pattern.matches(&arguments)) {
        let mut pairs = words.iter().zip(&arguments);
        assert!(!pairs.any(|(word, argument)| word == "*" && argument.starts_with('-')));
        assert!(words.len() == arguments.len() || words.last().is_some_and(|last| last == "**"));
    }
});
