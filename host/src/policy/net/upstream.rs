//! The proxy, such as a company's, through which the host makes its connections.

use std::env;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;

use super::proxy_settings::{NoProxy, ProxyUrl};
use super::{Destination, Hidden, Host, Secret, WebOrigin};
use crate::policy::{Origin, Policy, PolicyError};

pub(crate) struct Upstream {
    /// For `CONNECT`.
    for_tunnels: Option<Arc<ProxyServer>>,
    /// For requests to `http://` URLs.
    for_requests: Option<Arc<ProxyServer>>,
    no_proxy: NoProxy,
    pub origin: Origin,
}

#[derive(PartialEq, Eq)]
pub(crate) struct ProxyServer {
    pub url: WebOrigin,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<HeaderValue>,
}

impl Upstream {
    /// `setting` is a URL, or `env`. Adds the credentials to `secrets`.
    pub(in crate::policy) fn new(
        setting: &str,
        origin: Origin,
        secrets: &mut Vec<Secret>,
    ) -> Result<Self, PolicyError> {
        let mut server = |variables: [&'static str; 2]| {
            let found =
                if setting == "env" { first_set(variables) } else { Some(("", setting.into())) };
            let server = found.map(|(variable, url)| {
                ProxyServer::new(&url, &origin, secrets).map_err(|cause| match variable {
                    "" => origin.error(cause),
                    _ => origin.error(format_args!("{variable}: {cause}")),
                })
            });
            server.transpose()
        };
        let for_tunnels = server(["https_proxy", "HTTPS_PROXY"])?;
        let for_requests = server(["http_proxy", "HTTP_PROXY"])?;
        let no_proxy = first_set(["no_proxy", "NO_PROXY"]).map(|(_, list)| NoProxy::parse(&list));
        Ok(Self { for_tunnels, for_requests, no_proxy: no_proxy.unwrap_or_default(), origin })
    }

    /// The proxies, with no credentials.
    pub(in crate::policy) fn urls(&self) -> impl Iterator<Item = String> {
        let second = self.for_requests.iter().filter(|it| Some(*it) != self.for_tunnels.as_ref());
        self.for_tunnels.iter().chain(second).map(|server| server.url.to_string())
    }

    fn unless_direct(
        &self,
        server: &Option<Arc<ProxyServer>>,
        to: &Destination,
    ) -> Option<Arc<ProxyServer>> {
        let server = server.as_ref().filter(|_| !self.no_proxy.covers(to))?;
        // A grant of loopback means this machine's, which a proxy elsewhere cannot reach.
        let is_only_here = to.host.is_loopback()
            && (matches!(to.host, Host::Name(_)) || !server.url.endpoint.host.is_loopback());
        (!is_only_here).then(|| server.clone())
    }
}

/// The first of the variables that has a value. `all_proxy` stands in for those of one scheme.
fn first_set(names: [&'static str; 2]) -> Option<(&'static str, String)> {
    let general = ["all_proxy", "ALL_PROXY"].into_iter().filter(|_| names[0].starts_with("http"));
    let value = |name| Some((name, env::var_os(name)?.to_string_lossy().into_owned()));
    names.into_iter().chain(general).filter_map(value).find(|(_, value)| !value.is_empty())
}

impl ProxyServer {
    fn new(
        text: &str,
        origin: &Origin,
        secrets: &mut Vec<Secret>,
    ) -> Result<Arc<Self>, &'static str> {
        let ProxyUrl { origin: url, credentials } = ProxyUrl::parse(text)?;
        if url.is_secure && !cfg!(feature = "http") {
            return Err("an https proxy needs a build of Lockgate with the `http` feature");
        }
        let Some(credentials) = credentials else {
            return Ok(Self { url, authorization: None }.into());
        };
        let encoded = format!("Basic {}", BASE64_STANDARD.encode(&credentials));
        let mut authorization = HeaderValue::try_from(encoded).or(Err("bad credentials"))?;
        authorization.set_sensitive(true);
        let as_typed = text.trim().rsplit("://").next().unwrap_or(text).trim_end_matches('/');
        let password = credentials.split_once(':').map_or("", |(_, password)| password);
        secrets.extend([as_typed, password].map(|value| Secret {
            description: "the proxy's password".into(),
            variable: None,
            value: Hidden(value.into()),
            origin: origin.clone(),
        }));
        Ok(Self { url, authorization: Some(authorization) }.into())
    }
}

impl Policy {
    /// The proxy for a connection to `to`. With no port, it is the proxy for any port that has one.
    pub(crate) fn proxy_for_tunnel(&self, to: &Destination) -> Option<Arc<ProxyServer>> {
        self.0.upstream.as_ref().and_then(|it| it.unless_direct(&it.for_tunnels, to))
    }

    /// The proxy for a request in plain HTTP.
    pub(crate) fn proxy_for_request(&self, to: &Destination) -> Option<Arc<ProxyServer>> {
        self.0.upstream.as_ref().and_then(|it| it.unless_direct(&it.for_requests, to))
    }

    pub(in crate::policy) fn upstream_warnings(&self) -> impl Iterator<Item = String> {
        let direct = self.0.rules.iter().filter(|rule| rule.network && self.0.upstream.is_some());
        direct.map(|rule| {
            format!("`network = true` ({}) lets children go around the upstream proxy", rule.origin)
        })
    }
}
