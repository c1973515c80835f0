#![no_main]

#[path = "../../host/src/net/egress/dns.rs"]
#[allow(dead_code)]
mod dns;

use dns::{Query, Reply};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let Some(query) = Query::parse(message) else { return };
    let mut reply = query.reply(Reply::Address([192, 0, 2, 1].into()));
    // A reply fits any client's buffer, and is never taken for a query.
    assert!(reply.len() <= 512 && reply[..2] == message[..2] && Query::parse(&reply).is_none());
    reply[2] = 0;
    let repeated = Query::parse(&reply).unwrap();
    assert_eq!((&repeated.name, repeated.wants_ipv4), (&query.name, query.wants_ipv4));
    assert!(query.name.is_none_or(|name| name.len() <= 253 && !name.contains("..")));
});
