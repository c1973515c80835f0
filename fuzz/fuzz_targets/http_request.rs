#![no_main]

#[path = "../../host/src/policy/net/requests.rs"]
#[allow(dead_code)]
mod requests;

use requests::{RequestPattern, ambiguity};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (pattern, path) = text.split_once('\n').unwrap_or((text, text));
    if let Ok(pattern) = RequestPattern::parse(pattern) {
        assert_eq!(RequestPattern::parse(&pattern.to_string()).as_ref(), Ok(&pattern));
        assert!(!pattern.covers("CONNECT", path));
    }
    if ambiguity(path).is_some() {
        return;
    }
    // A browser's parser, which resolves dot segments in every spelling, finds the same segments.
    if !path.contains(' ') {
        let url = url::Url::parse(&format!("http://a{path}")).unwrap();
        assert_eq!(url.path().matches('/').count(), path.matches('/').count());
    }
    let beneath = RequestPattern::parse("GET /a/**").unwrap();
    assert_eq!(beneath.covers("GET", path), path == "/a" || path.starts_with("/a/"));
    if let Ok(exact) = RequestPattern::parse(&format!("GET {path}")) {
        assert!(exact.covers("GET", path.trim_end()));
    }
});
