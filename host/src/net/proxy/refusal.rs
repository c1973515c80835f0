//! The answers that the proxy gives by itself.

use std::io;

use http_body_util::{BodyExt, Full};
use hyper::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use hyper::{Method, Response, StatusCode};

use super::Body;
use crate::base::text;
use crate::net::DialError;

pub(super) enum Refusal {
    Answer {
        status: StatusCode,
        text: String,
        closes: bool,
    },
    /// The connection ends with no answer.
    HangUp,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl ToString) -> Self {
        Self::Answer { status, text: text.to_string(), closes: false }
    }

    pub fn bad_request(cause: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause).closing()
    }

    pub fn bad_response(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("the server gave no valid response: {cause}"))
    }

    /// For a request whose `Max-Forwards` has run out.
    pub fn last_hop(method: &Method) -> Self {
        let is_trace = method == Method::TRACE;
        let status = if is_trace { StatusCode::METHOD_NOT_ALLOWED } else { StatusCode::OK };
        Self::new(status, "Max-Forwards ends this request at the proxy")
    }

    /// Ends the connection after the answer, because what the client sent next may not be HTTP.
    pub fn closing(mut self) -> Self {
        if let Self::Answer { closes, .. } = &mut self {
            *closes = true;
        }
        self
    }

    pub fn into_response(self) -> io::Result<Response<Body>> {
        let Self::Answer { status, text, closes } = self else {
            return Err(io::ErrorKind::ConnectionReset.into());
        };
        let mut response = Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
        if closes {
            response = response.header(CONNECTION, "close");
        }
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response = response.header(ALLOW, "OPTIONS");
        }
        let body = Full::from(format!("lockgate: {}\n", text::escaped(&text)));
        response.body(body.map_err(|never| match never {}).boxed_unsync()).map_err(io::Error::other)
    }
}

impl From<DialError> for Refusal {
    fn from(error: DialError) -> Self {
        let status = match &error {
            DialError::Denied(_) | DialError::Forbidden(_) => StatusCode::FORBIDDEN,
            DialError::Unreachable(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                StatusCode::GATEWAY_TIMEOUT
            }
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error)
    }
}
