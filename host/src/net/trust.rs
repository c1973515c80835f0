//! The certificates that the host trusts, and how children come to trust them too.

use std::sync::LazyLock;

use rustls_native_certs::CertificateResult;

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
