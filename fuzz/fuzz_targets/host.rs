#![no_main]

#[path = "../../host/src/policy/net/host.rs"]
#[allow(dead_code)]
mod host;

#[path = "../../host/src/policy/net/endpoint.rs"]
#[allow(dead_code)]
mod endpoint;

use endpoint::WebOrigin;
use host::{Destination, Host, Scope};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok((origin, _)) = WebOrigin::split_url(&format!("https://{text}")) {
        assert!(WebOrigin::split_url(&origin.to_string()).unwrap().0.is_same(&origin));
    }
    let destination = Destination::parse(text);
    if let Ok(destination) = &destination {
        // What is audited, and offered as a grant, means the very same place.
        let shown = destination.to_string();
        assert_eq!(Destination::parse(&shown).as_ref(), Ok(destination));
        assert!(Scope::parse(&shown).unwrap().covers(destination));
        if let Host::Name(name) = &destination.host {
            assert!(name.len() <= 253 && name.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    }
    if let (Ok(scope), Ok(destination)) = (Scope::parse(text), destination) {
        assert!(scope.covers(&destination));
    }
});
