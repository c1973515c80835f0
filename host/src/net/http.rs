//! What a guest's HTTP requests and a child's have in common: each is judged, and then sent over a
//! connection of the host's.

use std::sync::Arc;

use hyper::client::conn::http1::Builder;
use hyper::header::{
    HOST, HeaderMap, HeaderName, HeaderValue, PROXY_AUTHORIZATION, TRAILER, UPGRADE,
};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Request, StatusCode, Uri};

use super::socket::Connection;
use super::{DialError, Dialer, secure, upstream};
use crate::policy::net::{HttpGrant, HttpRequest, HttpRuling, ProxyServer, WebOrigin, is_ordinary};

/// For the headers or the trailers of one request or response.
pub(crate) const MAX_HEADER_BYTES: usize = 64 << 10;
pub(super) const MAX_HEADERS: usize = 128;

/// Where a request that was allowed must be sent. Requests with equal routes can share a connection.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Route {
    origin: WebOrigin,
    /// True if an `[[http]]` table allowed it.
    has_table: bool,
    /// The upstream proxy, if that is sent the request itself, and is not asked for a tunnel.
    proxy: Option<Arc<ProxyServer>>,
}

/// Leave to send one request.
pub(crate) struct Clearance {
    route: Route,
    table: Option<Arc<HttpGrant>>,
}

/// The origin of an absolute `http` or `https` URL.
pub(crate) fn origin_of(url: &Uri) -> Result<WebOrigin, &'static str> {
    let is_secure = match url.scheme() {
        Some(scheme) if *scheme == Scheme::HTTP => false,
        Some(scheme) if *scheme == Scheme::HTTPS => true,
        _ => return Err("this proxy takes CONNECT, or a request for an http:// or https:// URL"),
    };
    WebOrigin::parse(is_secure, host_and_port(url))
}

/// The URL's authority, less any user name and password.
fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// Settings for the host's side of a connection to a server.
pub(crate) fn client() -> Builder {
    let mut client = Builder::new();
    client.max_header_size(MAX_HEADER_BYTES).max_headers(MAX_HEADERS);
    // RFC 9112, section 5, has a recipient repair these two.
    client.allow_obsolete_multiline_headers_in_responses(true);
    client.allow_spaces_after_header_name_in_responses(true);
    client
}

impl Dialer {
    /// Judges a request for `origin`, by an `[[http]]` table if one has a say, or else as a connection.
    pub async fn clear<B>(
        &self,
        origin: WebOrigin,
        request: &mut Request<B>,
    ) -> Result<Clearance, DialError> {
        let asked = HttpRequest {
            method: request.method().as_str(),
            url: &origin,
            path: request.uri().path(),
            headers: request.headers(),
        };
        let Some(HttpRuling { decision, grant }) = self.policy().decide_http(&asked) else {
            self.permit(&origin.endpoint.destination()).await?;
            return Ok(self.clearance(origin, None, request));
        };
        let asked = asked.to_request();
        self.record(&asked, decision, grant.is_some()).await.map_err(DialError::Forbidden)?;
        // The table's own spelling decides how the name is looked up.
        let origin = grant.as_ref().map_or(origin, |table| table.url.clone());
        Ok(self.clearance(origin, grant, request))
    }

    fn clearance<B>(
        &self,
        mut origin: WebOrigin,
        table: Option<Arc<HttpGrant>>,
        request: &Request<B>,
    ) -> Clearance {
        // A proxy could answer `TRACE` with its own credentials, and few pass an upgrade on.
        let needs_tunnel = origin.is_secure
            || !is_ordinary(request.method().as_str())
            || request.headers().contains_key(UPGRADE);
        let proxy = self.policy().proxy_for_request(&origin.endpoint.destination());
        origin.endpoint = self.spelled_as_granted(&origin.endpoint);
        let route =
            Route { origin, has_table: table.is_some(), proxy: proxy.filter(|_| !needs_tunnel) };
        Clearance { route, table }
    }

    /// Connects for requests that take `route`.
    pub async fn open(&self, route: &Route) -> Result<Connection, DialError> {
        let WebOrigin { is_secure, endpoint } = &route.origin;
        let mut connection = match &route.proxy {
            Some(proxy) => upstream::connect(proxy).await?,
            None => self.for_table(route.has_table).dial(endpoint).await?,
        };
        if *is_secure {
            connection = secure(connection, &endpoint.host).await?;
        }
        connection.socket.ignore_write_errors(true);
        Ok(connection)
    }
}

impl Route {
    /// Fails if the answer is the upstream proxy's demand for credentials, which only the host has.
    pub fn check_answer(&self, status: StatusCode) -> Result<(), DialError> {
        let is_demand = self.proxy.is_some() && status == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        if is_demand { Err(upstream::refusal(status)) } else { Ok(()) }
    }
}

impl Clearance {
    /// Puts the request in the form in which it is sent. Nothing may change it after this.
    pub fn prepare<B>(self, request: &mut Request<B>) -> Route {
        // RFC 9112, section 3.2.2: the URL decides, whatever the client put in `Host`.
        let host = match &self.table {
            Some(table) => table.url.authority(),
            None => host_and_port(request.uri()).into(),
        };
        let path = path_and_query(request.uri());
        // The proxy is given the name that was judged, however the client spelled it.
        let whole = self.route.proxy.as_ref().and_then(|_| {
            let target = self.route.origin.endpoint.as_written();
            let authority = target.strip_suffix(":80").unwrap_or(&target);
            let url = Uri::builder().scheme(Scheme::HTTP).authority(authority);
            url.path_and_query(if path == "*" { "/" } else { path.as_str() }).build().ok()
        });
        *request.uri_mut() = whole.unwrap_or(path.into());
        let headers = request.headers_mut();
        if let Some(value) = self.route.proxy.as_ref().and_then(|it| it.authorization.clone()) {
            headers.insert(PROXY_AUTHORIZATION, value);
        }
        headers.extend(HeaderValue::try_from(host).ok().map(|host| (Some(HOST), host)));
        if let Some(table) = self.table {
            replace_headers(headers, &table.headers);
        }
        self.route
    }
}

fn replace_headers(headers: &mut HeaderMap, own: &HeaderMap) {
    // Many servers take `_` in a name for `-`.
    let folded = |name: &HeaderName| name.as_str().replace('_', "-");
    let is_replaced = |name: &&HeaderName| own.keys().any(|own| folded(own) == folded(name));
    let replaced = Vec::from_iter(headers.keys().filter(is_replaced).cloned());
    // Trailers are not judged, and hyper sends only those that this header announces.
    for name in replaced.into_iter().chain([TRAILER]) {
        headers.remove(name);
    }
    headers.extend(own.clone());
}

/// What a server is sent of a URL. It starts with a slash even if the URL's path is empty.
fn path_and_query(url: &Uri) -> PathAndQuery {
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}{query}", url.path()).parse().unwrap_or(PathAndQuery::from_static("/"))
}
