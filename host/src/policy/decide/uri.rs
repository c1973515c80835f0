//! The three ways to name a file: a path, `file://` and `fd:///N`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use fluent_uri::Iri;

/// Linux's own limit on a path.
const MAX_LENGTH: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Location {
    Path(PathBuf),
    Descriptor(u32),
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_LENGTH {
            return Err("it is longer than 4096 bytes");
        }
        let path = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            _ if text.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("file:/")) => {
                file_uri_path(text)?
            }
            None => text.as_bytes().to_vec(),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("fd") => {
                return rest
                    .strip_prefix('/')
                    .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
                    .and_then(|digits| digits.parse().ok())
                    .map(Self::Descriptor)
                    .ok_or("a descriptor is written fd:///N, as in fd:///3");
            }
            Some(_) => return Err("the only schemes are file:// and fd://"),
        };
        if path.is_empty() || path.contains(&0) {
            return Err("a path cannot be empty or contain NUL");
        }
        Ok(Self::Path(OsString::from_vec(path).into()))
    }
}

fn file_uri_path(text: &str) -> Result<Vec<u8>, &'static str> {
    let uri =
        Iri::parse(text).map_err(|_| "it is not a valid URI: write a space as %20 and % as %25")?;
    let host = uri.authority().map_or("", |host| host.as_str());
    if !host.is_empty() && !host.eq_ignore_ascii_case("localhost") {
        return Err("a file URI names no host: write file:///PATH");
    }
    if uri.has_query() || uri.has_fragment() {
        return Err("in a file URI, write ? as %3F and # as %23");
    }
    Ok(uri.path().decode().to_bytes().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_understood() {
        let path = |text: &str| Ok(Location::Path(text.into()));
        assert_eq!(Location::parse("a%20b:c"), path("a%20b:c"));
        assert_eq!(Location::parse("./odd://name"), path("./odd://name"));
        assert_eq!(Location::parse("file:///a%20b/é/../c"), path("/a b/é/../c"));
        assert_eq!(Location::parse("file://localhost/a"), path("/a"));
        assert_eq!(Location::parse("file://LOCALHOST/a"), path("/a"));
        assert_eq!(Location::parse("FILE:/a%20b"), path("/a b"));
        assert_eq!(Location::parse("file:a"), path("file:a"));
        assert_eq!(Location::parse("fd:///3"), Ok(Location::Descriptor(3)));
    }

    #[test]
    fn malformed_forms_are_refused() {
        let descriptors =
            ["fd:///", "fd:///-1", "fd:///+3", "fd:///3x", "fd://3", "fd:///99999999999"];
        let others =
            ["", "a\0b", "file:///a%00", "file://host/a", "file:///a?b", "file://", "http://a/b"];
        for text in descriptors.iter().chain(&others) {
            assert!(Location::parse(text).is_err(), "{text:?}");
        }
    }
}
