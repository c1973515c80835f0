//! An `[[http]]` table, with its patterns parsed and its variables filled in.

use std::collections::BTreeMap;
use std::env;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::template::{self, Part};
use super::{Hidden, RequestPattern, Secret, WebOrigin};
use crate::base::text;
use crate::policy::spec::http_rule::HttpSpec;
use crate::policy::spec::origin::Sources;
use crate::policy::{Origin, PolicyError};

/// These say where a message goes or where it ends, which only the host may decide.
const RESERVED_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) struct HttpGrant {
    pub url: WebOrigin,
    /// None allows every ordinary request.
    pub allow: Option<Vec<RequestPattern>>,
    /// Each value is marked as sensitive, which keeps it out of `Debug` text.
    pub headers: HeaderMap,
    /// The table as it was written, with `${NAME}` for each variable.
    pub spec: HttpSpec,
    pub origin: Origin,
}

impl HttpGrant {
    /// Adds what its headers hold to `secrets`.
    pub(in crate::policy) fn new(
        spec: &HttpSpec,
        sources: &Sources,
        secrets: &mut Vec<Secret>,
    ) -> Result<Self, PolicyError> {
        let url = parse_url(&spec.url.value);
        // A malformed URL may hold a password, so it is not shown.
        let shown = url.as_ref().map(ToString::to_string).unwrap_or_default();
        let origin = sources.origin(&spec.url, "http", &shown);
        let url = url.map_err(|cause| origin.error(cause))?;
        let patterns = spec.allow.iter().flatten().map(|pattern| {
            RequestPattern::parse(&pattern.value).map_err(|cause| {
                let entry = text::word(&pattern.value);
                sources.part(pattern, &origin).error(format_args!("{entry}: {cause}"))
            })
        });
        let patterns = patterns.collect::<Result<_, _>>()?;

        let mut headers = HeaderMap::new();
        for (typed, template) in &spec.headers {
            let origin = sources.part(template, &origin);
            let description = format!("the header {}", text::word(typed));
            let fault = |cause: String| origin.error(format_args!("{description} {cause}"));
            let name = header_name(typed, &headers).map_err(|cause| fault(cause.into()))?;
            let (value, parts) = fill_in(&template.value.0, &spec.variables).map_err(fault)?;
            headers.insert(name, value);
            secrets.extend(parts.into_iter().map(|(variable, value)| Secret {
                description: description.clone(),
                variable,
                value,
                origin: origin.clone(),
            }));
        }
        let allow = spec.allow.is_some().then_some(patterns);
        Ok(Self { url, allow, headers, spec: spec.clone(), origin })
    }

    /// What it grants, for a reviewer. It names the headers, but not their values.
    pub(in crate::policy) fn lines(&self) -> impl Iterator<Item = String> {
        let names = Vec::from_iter(self.spec.headers.keys().map(String::as_str)).join(", ");
        let headers = if names.is_empty() { names } else { format!(", setting {names}") };
        let requests = match &self.allow {
            Some(patterns) => patterns.iter().map(|it| text::escaped(&it.to_string())).collect(),
            None => vec!["any request".to_owned()],
        };
        requests.into_iter().map(move |request| format!("{} {request}{headers}", self.url))
    }
}

fn parse_url(text: &str) -> Result<WebOrigin, String> {
    match WebOrigin::split_url(text) {
        _ if text.contains('*') => Err("`url` names one exact host, with no *".into()),
        Err(cause) => Err(format!("{cause}: write `url` as in https://api.example.com")),
        Ok((url, _)) if url.is_secure && !cfg!(feature = "http") => {
            Err("an https origin needs a build of Lockgate with the `http` feature".into())
        }
        Ok((url, "" | "/")) => Ok(url),
        Ok(_) => {
            Err("`url` is a scheme, a host and perhaps a port: put paths under `allow`".into())
        }
    }
}

fn header_name(typed: &str, earlier: &HeaderMap) -> Result<HeaderName, &'static str> {
    const MAX_HEADERS: usize = 64;
    match HeaderName::try_from(typed) {
        Err(_) => Err("has no valid name"),
        Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => Err("cannot be set by a policy"),
        Ok(name) if earlier.contains_key(&name) => Err("is set twice"),
        Ok(_) if earlier.len() == MAX_HEADERS => Err("is one more than the 64 that may be set"),
        Ok(name) => Ok(name),
    }
}

/// The secret parts of a header: each variable with its value, or else all of its text.
type SecretParts = Vec<(Option<String>, Hidden)>;

fn fill_in(
    template: &str,
    given: &BTreeMap<String, Hidden>,
) -> Result<(HeaderValue, SecretParts), String> {
    let (mut filled, mut variables) = (String::new(), Vec::new());
    for part in template::parts(template).map_err(|cause| format!("is malformed: {cause}"))? {
        let name = match part {
            Part::Text(text) => {
                filled += text;
                continue;
            }
            Part::Variable(name) => name,
        };
        let value = given.get(name).map_or_else(|| env::var(name), |given| Ok(given.0.clone()));
        let fault = match value {
            Err(env::VarError::NotPresent) => "is not set",
            Err(env::VarError::NotUnicode(_)) => "is not UTF-8",
            Ok(value) if value.is_empty() => "is empty",
            Ok(value) if value.contains(char::is_control) => "holds a line break or the like",
            Ok(value) => {
                filled += &value;
                variables.push((Some(name.into()), Hidden(value)));
                continue;
            }
        };
        return Err(format!("needs the variable {name}, which {fault}"));
    }
    let mut value = HeaderValue::try_from(&filled).or(Err("holds a line break or the like"))?;
    value.set_sensitive(true);
    Ok((value, if variables.is_empty() { vec![(None, Hidden(filled))] } else { variables }))
}
