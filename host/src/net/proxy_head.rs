//! Reads and rewrites the heads of the HTTP messages that pass through the proxy.

use httparse::{EMPTY_HEADER, Header, Status};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

/// These are meant for the proxy, and go no further.
const HOP_HEADERS: [&str; 4] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization"];

/// A whole head and its length, or none while it is incomplete.
pub type Parsed<T> = Result<Option<(T, usize)>, &'static str>;

pub struct RequestHead {
    /// `HOST[:PORT]`, as the client wrote it.
    pub authority: String,
    /// What to send to the server. None for `CONNECT`, which asks for a bare tunnel.
    pub forwarded: Option<Vec<u8>>,
}

pub struct ResponseHead {
    pub forwarded: Vec<u8>,
    /// False for one such as `100 Continue`, which another head follows.
    pub is_final: bool,
}

pub fn request(bytes: &[u8]) -> Parsed<RequestHead> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Status::Complete(length) = request.parse(bytes).map_err(describe)? else { return Ok(None) };
    let method = request.method.unwrap_or_default();
    let target = request.path.unwrap_or_default();
    if method == "CONNECT" {
        return Ok(Some((RequestHead { authority: target.into(), forwarded: None }, length)));
    }
    let rest = match target.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
        _ => return Err("this proxy takes CONNECT, or a request for an http:// URL"),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let authority = authority.rsplit_once('@').map_or(authority, |(_user, host)| host).into();
    let slash = if path.starts_with('/') { "" } else { "/" };
    let line = format!("{method} {slash}{path} HTTP/1.{}", request.version.unwrap_or_default());
    Ok(Some((RequestHead { authority, forwarded: Some(closing(line, request.headers)) }, length)))
}

pub fn response(bytes: &[u8]) -> Parsed<ResponseHead> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let Status::Complete(length) = response.parse(bytes).map_err(describe)? else {
        return Ok(None);
    };
    let code = response.code.unwrap_or_default();
    let version = response.version.unwrap_or_default();
    let line = format!("HTTP/1.{version} {code:03} {}", response.reason.unwrap_or_default());
    let is_final = code >= 200;
    let forwarded = if is_final { closing(line, response.headers) } else { bytes[..length].into() };
    Ok(Some((ResponseHead { forwarded, is_final }, length)))
}

/// A head that ends the connection after its message. The client's next request may be for another
/// host, so it has to come on a new connection and be judged anew.
fn closing(first_line: String, headers: &[Header<'_>]) -> Vec<u8> {
    let mut head = first_line.into_bytes();
    for Header { name, value } in headers {
        if !HOP_HEADERS.iter().any(|hop| hop.eq_ignore_ascii_case(name)) {
            head.extend([b"\r\n", name.as_bytes(), b": ", value].concat());
        }
    }
    head.extend(b"\r\nConnection: close\r\n\r\n");
    head
}

fn describe(error: httparse::Error) -> &'static str {
    match error {
        httparse::Error::TooManyHeaders => "a message may have at most 128 headers",
        _ => "that is not HTTP/1",
    }
}
