//! The entries of an `[[http]]` table's `allow` list, and the requests that they cover.
//!
//! A path is matched as it is sent, with nothing decoded. One that a server might read as another
//! path is refused beforehand, so the two cannot disagree.

use std::fmt;

const FORM: &str = "write METHOD /PATH, as in \"GET /repos/me/**\"";
/// Unicode normalisation turns these into dots, slashes, backslashes, `;` or `%`.
const LOOKALIKES: &str = "․‥…﹒．／＼﹨;︔﹔；﹪％";

/// `METHOD /PATH`. In the path, `*` stands for any part of one segment, and `**` for any segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    /// None is `*`.
    method: Option<String>,
    path: String,
}

impl RequestPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let [method, path] = Vec::from_iter(text.split_whitespace())[..] else {
            return Err(FORM.into());
        };
        let is_method = method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        let fault = if method == "CONNECT" {
            "CONNECT cannot be allowed"
        } else if !is_method && method != "*" {
            "a method is written in capitals, as in GET, or is *"
        } else if !path.starts_with('/') {
            FORM
        } else if path.contains(['?', '#']) {
            "only the path is judged, so leave out the query"
        } else if !path.is_ascii() {
            "write the path as it is sent, with percent signs for what is not ASCII"
        } else if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            "** stands only for whole segments, as in /a/**"
        } else if let Some(ambiguity) = ambiguity(path) {
            return Err(format!("no request can match this, because {ambiguity}"));
        } else {
            let method = (method != "*").then(|| method.into());
            return Ok(Self { method, path: with_capital_escapes(path) });
        };
        Err(fault.into())
    }

    /// `path` must have no [`ambiguity`].
    pub fn covers(&self, method: &str, path: &str) -> bool {
        let path = with_capital_escapes(path);
        let segments = Vec::from_iter(path.split('/'));
        let pattern = Vec::from_iter(self.path.split('/'));
        let fits = |pattern: &&str, segment: &&str| {
            // Otherwise `/a/*` would cover `/a/`, which servers take for the collection itself.
            segment.is_empty() == pattern.is_empty()
                && matches(pattern.as_bytes(), segment.as_bytes(), &b'*', u8::eq)
        };
        self.method.as_ref().map_or(is_ordinary(method), |own| own == method)
            && matches(&pattern, &segments, &"**", fits)
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}

/// False for `CONNECT`, and for the methods that ask a server to send the request's headers back.
pub fn is_ordinary(method: &str) -> bool {
    !["CONNECT", "TRACE", "TRACK"].iter().any(|it| it.eq_ignore_ascii_case(method.trim()))
}

/// Why servers differ on what `path` names, if they do.
pub fn ambiguity(path: &str) -> Option<&'static str> {
    if !path.starts_with('/') || path.contains("//") {
        return Some("the path has an empty segment");
    }
    path.split('/').find_map(|segment| {
        let Some(plain) = decode(segment) else { return Some("the path has a malformed escape") };
        let starts_escape = |(at, _)| escaped_byte(&plain.as_bytes()[at..]).is_some();
        let is_special = |c: char| "/\\;?#".contains(c) || c.is_control() || LOOKALIKES.contains(c);
        if plain.contains('.') && plain.chars().all(|c| c == '.' || c.is_whitespace()) {
            Some("the path has a dot segment")
        } else if plain.match_indices('%').any(starts_escape) {
            Some("the path is encoded twice")
        } else if plain.contains(is_special) {
            Some("the path has a backslash, a semicolon, an encoded slash or the like")
        } else {
            None
        }
    })
}

/// None if an escape is malformed, or if the result is not UTF-8.
pub fn decode(segment: &str) -> Option<String> {
    let (mut rest, mut plain) = (segment.as_bytes(), Vec::new());
    while let Some(&first) = rest.first() {
        let (byte, length) = if first == b'%' { (escaped_byte(rest)?, 3) } else { (first, 1) };
        plain.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(plain).ok()
}

/// The byte that the `%XX` at the start of `text` stands for.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let digit = |index: usize| char::from(*text.get(index)?).to_digit(16);
    u8::try_from(digit(1)? << 4 | digit(2)?).ok()
}

fn with_capital_escapes(path: &str) -> String {
    let mut digits_left = 0u8;
    let convert = |c: char| {
        let converted = if digits_left > 0 { c.to_ascii_uppercase() } else { c };
        digits_left = if c == '%' { 2 } else { digits_left.saturating_sub(1) };
        converted
    };
    path.chars().map(convert).collect()
}

/// Whether `items` fit `pattern`, in which `star` stands for any run of items. Only the last star is
/// ever retried, so the time is at most the product of the two lengths.
fn matches<T: PartialEq>(
    pattern: &[T],
    items: &[T],
    star: &T,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut step, mut item, mut retry) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(step), retry) {
            (Some(next), _) if next == star => (step, retry) = (step + 1, Some((step + 1, item))),
            (Some(next), _) if fits(next, &items[item]) => (step, item) = (step + 1, item + 1),
            (_, Some((after_star, start))) => {
                (step, item, retry) = (after_star, start + 1, Some((after_star, start + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern[step..].iter().all(|rest| rest == star)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_it_says_and_no_more() {
        for (pattern, covered, others) in [
            ("GET /a", "/a", "/ /a/ /A /ab /a/b /%61"),
            ("GET /a/*", "/a/b /a/b.c", "/a /a/ /a/b/c"),
            ("GET /a/**", "/a /a/ /a/b /a/b/c", "/ /ab /b/a"),
            ("GET /**/v*.json", "/v1.json /a/b/v.json", "/v1.json/a /a/x.json /v/a.json"),
            ("GET /caf%c3%a9", "/caf%C3%A9 /caf%c3%A9", "/CAF%C3%A9"),
        ] {
            let pattern = RequestPattern::parse(pattern).unwrap();
            assert!(covered.split(' ').all(|path| pattern.covers("GET", path)), "{pattern}");
            assert!(!others.split(' ').any(|path| pattern.covers("GET", path)), "{pattern}");
            assert!(!covered.split(' ').any(|path| pattern.covers("POST", path)), "{pattern}");
        }
        let any = RequestPattern::parse("* /**").unwrap();
        assert!(any.covers("PROPFIND", "/") && !any.covers("trace", "/"));
    }

    #[test]
    fn paths_with_two_readings_are_found() {
        let ambiguous = "/a/.. /./a /%2e%2E/a /a/.%2e /a/..%20 /a%2fb /a%5Cb /a\\b /a;b /a%3Bb \
            /%252e /%25%32%65 //a /a//b /a%00 /a%3F /% /%u002e /%c0%ae /%EF%BC%8F *";
        for path in ambiguous.split(' ') {
            assert!(ambiguity(path).is_some(), "{path}");
        }
        for path in ["/", "/a/", "/.well-known/a", "/a...b", "/100%25", "/a%20b", "/caf%C3%A9"] {
            assert_eq!(ambiguity(path), None, "{path}");
        }
    }
}
