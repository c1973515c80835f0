#![no_main]

#[path = "../../host/src/policy/decide/uri.rs"]
mod uri;

use uri::Location;

libfuzzer_sys::fuzz_target!(|rest: &str| {
    for text in ["", "file://", "file:///", "fd:///"].map(|scheme| format!("{scheme}{rest}")) {
        match Location::parse(&text) {
            Ok(Location::Path(path)) => {
                let bytes = path.as_os_str().as_encoded_bytes();
                assert!((1..=4096).contains(&bytes.len()) && !bytes.contains(&0));
                assert!(path.is_absolute() || bytes == text.as_bytes());
            }
            Ok(Location::Descriptor(number)) => assert!(text.ends_with(&number.to_string())),
            Err(cause) => assert!(!cause.is_empty()),
        }
    }
});
