//! The certificates that the host trusts, and how children come to trust them too.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls_native_certs::CertificateResult;

use crate::confine::ProvidedFile;

/// Each of these names a bundle to OpenSSL, or to a tool that does not follow OpenSSL's settings.
const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];
const PEM_LINE_BYTES: usize = 48;

/// The system's certificates, or else those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub(super) static TRUSTED: LazyLock<CertificateResult> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        tracing::warn!(
            "found no trusted certificates, so HTTPS will fail: install ca-certificates, or set SSL_CERT_FILE"
        );
    }
    found
});

/// A bundle of what the host trusts, and of `extra`. None if children would find the same without
/// one. It is written afresh, because the host's own file may hold a private key too.
pub(super) fn bundle_for_children(extra: Option<&[u8]>) -> Option<ProvidedFile> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if extra.is_none() && !is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR") {
        return None;
    }
    let mut contents = String::new();
    for certificate in extra.into_iter().chain(TRUSTED.certs.iter().map(|der| &**der)) {
        contents.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(PEM_LINE_BYTES) {
            BASE64_STANDARD.encode_string(line, &mut contents);
            contents.push('\n');
        }
        contents.push_str("-----END CERTIFICATE-----\n");
    }
    Some(ProvidedFile {
        name: "certificates.pem",
        contents,
        variables: BUNDLE_VARIABLES,
        replaces: None,
    })
}
