//! What every child may reach without a grant: enough for the system's own programs to start.

use std::path::Path;

use super::{Access, Origin, PathGrant};

pub(crate) const CHILD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const EXECUTE: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
const READ: &[&str] = &[
    "/etc/passwd",
    "/etc/group",
    "/etc/localtime",
    "/etc/ld.so.cache",
    "/etc/gitconfig",
    "/etc/mime.types",
    "/etc/ssl/openssl.cnf",
    "/dev/zero",
    "/dev/urandom",
];
const WRITE: &[&str] = &["/dev/null"];
/// Name resolution and trusted certificates.
const READ_WITH_NETWORK: &[&str] = &[
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/extracted",
];

/// Those of the paths above that this machine has, less any that an earlier one covers.
pub(crate) fn system_grants(network: bool) -> Vec<PathGrant> {
    let network_paths = if network { READ_WITH_NETWORK } else { &[] };
    let groups = [
        (Access::Execute, EXECUTE),
        (Access::Read, READ),
        (Access::Write, WRITE),
        (Access::Read, network_paths),
    ];
    let origin = Origin::new("system");
    let mut grants: Vec<PathGrant> = Vec::new();
    for (access, paths) in groups {
        for path in paths {
            if let Ok(grant) =
                PathGrant::new(access, Path::new(path), None, Path::new("/"), origin.clone())
                && !grants.iter().any(|earlier| grant.real.starts_with(&earlier.real))
            {
                grants.push(grant);
            }
        }
    }
    grants
}
