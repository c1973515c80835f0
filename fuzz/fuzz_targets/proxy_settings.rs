#![no_main]
#![allow(dead_code)]

#[path = "../../host/src/policy/net/endpoint.rs"]
mod endpoint;
#[path = "../../host/src/policy/net/host.rs"]
mod host;
#[path = "../../host/src/policy/net/proxy_settings.rs"]
mod proxy_settings;
#[path = "../../host/src/policy/net/requests.rs"]
mod requests;

use proxy_settings::{NoProxy, ProxyUrl};

libfuzzer_sys::fuzz_target!(|text: &str| {
    NoProxy::parse(text);
    if let Ok(url) = ProxyUrl::parse(text) {
        // What is shown of a proxy names the same place, and has none of the credentials.
        let shown = ProxyUrl::parse(&url.origin.to_string()).ok().unwrap();
        assert!(shown.origin.is_same(&url.origin) && shown.credentials.is_none());
        let place = url.origin.endpoint.destination();
        assert!(NoProxy::parse(&place.to_string()).covers(&place));
    }
});
