//! One `[[http]]` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::List;
use super::origin::Stated;
use crate::policy::net::Hidden;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpSpec {
    pub url: Stated<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<List<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Stated<Hidden>>,
    /// Values that were given in code, for variables that the headers name.
    #[serde(skip)]
    pub variables: BTreeMap<String, Hidden>,
}

/// Requests to one origin, with headers that the host adds and the guest never sees. It is the
/// `[[http]]` table of a policy file.
///
/// ```
/// use lockgate::{Policy, network::HttpRule};
///
/// # let token = "a token from a vault";
/// let api = HttpRule::new("https://api.example.com")
///     .allow("GET /repos/me/**")
///     .secret_header("Authorization", format!("Bearer {token}"));
/// let policy = Policy::builder().http(api).build()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpRule(pub(crate) HttpSpec);

impl HttpRule {
    /// Grants every request but `TRACE` and `CONNECT` to a scheme, one host and perhaps a port.
    pub fn new(url: impl Into<String>) -> Self {
        let (headers, variables) = Default::default();
        Self(HttpSpec { url: url.into().into(), allow: None, headers, variables })
    }

    /// Narrows the rule to the requests that fit `METHOD /PATH`, or an earlier such pattern.
    pub fn allow(mut self, pattern: impl Into<String>) -> Self {
        self.0.allow.get_or_insert_default().push(pattern.into().into());
        self
    }

    /// Sets a header, in which `${NAME}` stands for a variable of this process. A policy file that
    /// is written from this rule has the template as it is.
    pub fn header(mut self, name: impl Into<String>, template: impl Into<String>) -> Self {
        self.0.headers.insert(name.into(), Hidden(template.into()).into());
        self
    }

    /// Sets a header to exactly `value`. A policy file that is written from this rule has a
    /// variable in its place, such as `${X_API_KEY}` for the header `X-Api-Key`.
    pub fn secret_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        let variable = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.0.variables.insert(variable.clone(), Hidden(value.into()));
        self.header(name, format!("${{{variable}}}"))
    }
}
