#![no_main]

#[path = "../../host/src/net/proxy_head.rs"]
#[allow(dead_code)]
mod proxy_head;

/// A rewritten head is one whole head, which closes the connection and holds nothing for the proxy.
fn check(forwarded: &[u8]) {
    let text = String::from_utf8_lossy(forwarded).to_ascii_lowercase();
    let lines = Vec::from_iter(text.strip_suffix("\r\n\r\n").unwrap().split("\r\n"));
    assert!(lines.iter().all(|line| !line.is_empty() && !line.contains(['\r', '\n'])));
    assert_eq!(lines.last(), Some(&"connection: close"));
    assert!(!lines[1..].iter().any(|line| line.starts_with("proxy-authorization:")));
}

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    for start in ["", "CONNECT ", "GET http://", "GET http://a/ HTTP/1.1\r\n", "HTTP/1.1 "] {
        let bytes = [start.as_bytes(), rest].concat();
        if let Ok(Some((head, length))) = proxy_head::request(&bytes) {
            assert!(length <= bytes.len());
            head.forwarded.iter().for_each(|head| check(head));
        }
        if let Ok(Some((head, length))) = proxy_head::response(&bytes) {
            assert!(length <= bytes.len());
            if head.is_final {
                check(&head.forwarded);
            }
        }
    }
});
