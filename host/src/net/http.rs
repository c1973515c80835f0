//! What a guest's HTTP requests and a child's have in common: each is judged, and then sent over a
//! connection of the host's.

use hyper::client::conn::http1::Builder;
use hyper::header::{HOST, HeaderValue};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Request, Uri};

use super::socket::Connection;
use super::{DialError, Dialer};
use crate::policy::net::{Endpoint, WebOrigin};

/// For the headers or the trailers of one request or response.
pub(crate) const MAX_HEADER_BYTES: usize = 64 << 10;
pub(super) const MAX_HEADERS: usize = 128;

/// Where a request that was allowed must be sent. Requests with equal routes can share a connection.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Route {
    origin: WebOrigin,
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
    /// Judges a request for `origin`, and puts it in the form in which it is to be sent.
    pub async fn route<B>(
        &self,
        origin: WebOrigin,
        request: &mut Request<B>,
    ) -> Result<Route, DialError> {
        self.permit(&origin.endpoint.destination()).await?;
        // RFC 9112, section 3.2.2: the URL decides, whatever the client put in `Host`.
        if let Ok(host) = HeaderValue::from_str(host_and_port(request.uri())) {
            request.headers_mut().insert(HOST, host);
        }
        *request.uri_mut() = path_and_query(request.uri()).into();
        Ok(Route { origin })
    }

    /// Connects for requests that took `route`.
    pub async fn open(&self, route: &Route) -> Result<Connection, DialError> {
        let Endpoint { host, .. } = &route.origin.endpoint;
        let mut connection = self.dial(&route.origin.endpoint).await?;
        if route.origin.is_secure {
            connection = secure(connection, host).await?;
        }
        connection.socket.ignore_write_errors(true);
        Ok(connection)
    }
}

/// What a server is sent of a URL. It starts with a slash even if the URL's path is empty.
fn path_and_query(url: &Uri) -> PathAndQuery {
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}{query}", url.path()).parse().unwrap_or(PathAndQuery::from_static("/"))
}

#[cfg(feature = "http")]
use super::tls::secure;

#[cfg(not(feature = "http"))]
async fn secure(_: Connection, _: &crate::policy::net::Host) -> Result<Connection, DialError> {
    Err(DialError::Tls(std::io::Error::other("this build of Lockgate lacks the `http` feature")))
}
