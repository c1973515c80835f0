//! The HTTP request that an audit event belongs to.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::Serialize;

use crate::base::text;

/// A client chooses the length of both, and each line of the log repeats them.
const MAX_METHOD_BYTES: usize = 32;
const MAX_PATH_BYTES: usize = 256;

/// The HTTP request that a handler was answering. It prints as text that is safe to show.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ServedRequest {
    /// Its number among the handler's requests, from 1.
    pub id: u64,
    /// Its method, up to 32 bytes.
    pub method: String,
    /// Its path, up to 256 bytes. The query is left out, since that often holds secrets.
    pub path: String,
    /// How many bytes have been logged for it.
    #[serde(skip)]
    pub(super) logged: Arc<AtomicU64>,
}

impl ServedRequest {
    pub(crate) fn new(id: u64, method: &str, path: &str) -> Self {
        let cut = |text: &str, limit| text[..text.floor_char_boundary(limit)].to_owned();
        let method = cut(method, MAX_METHOD_BYTES);
        Self { id, method, path: cut(path, MAX_PATH_BYTES), logged: Arc::default() }
    }
}

impl fmt::Display for ServedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request {} ({})", self.id, text::words(&[&self.method, &self.path]))
    }
}
