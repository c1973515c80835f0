//! What every child may reach without a grant: enough for the system's own programs to work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, ErrorKind, Result};
use crate::policy::{Access, Origin, PathGrant, Policy, Rule, RunRule};

const EXECUTE: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
const WRITE: &[&str] = &["/dev/null", "/dev/zero", "/dev/full"];
#[rustfmt::skip]
const READ: &[&str] = &[
    "/dev/random", "/dev/urandom",
    "/proc/filesystems", "/proc/loadavg", "/proc/meminfo", "/proc/uptime", "/proc/version",
    "/proc/sys/kernel/osrelease", "/proc/sys/kernel/pid_max", "/proc/sys/vm/overcommit_memory",
    "/sys/kernel/mm/transparent_hugepage",
];
pub(crate) const READ_WITH_CPU_INFO: &[&str] =
    &["/proc/cpuinfo", "/proc/stat", "/sys/devices/system/cpu", "/sys/devices/system/node"];

/// The settings in `/etc` that programs need. A final `*` stands for a version.
///
/// It is a list, and not all that anybody may read, because files such as `pip.conf`, `npmrc` and
/// `environment` often hold tokens. Of these, too, only what every user may read is granted.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    // The system.
    "passwd", "group", "nsswitch.conf", "localtime", "timezone", "locale.alias", "os-release",
    "debian_version", "lsb-release", "redhat-release", "shells", "mime.types", "magic",
    "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "terminfo", "inputrc", "fonts", "papersize",
    // Names on the network, and whom to trust there.
    "hosts", "host.conf", "gai.conf", "services", "protocols", "ssl/certs", "ssl/cert.pem",
    "ssl/openssl.cnf", "ca-certificates/extracted", "pki/tls/certs", "pki/tls/openssl.cnf",
    "pki/ca-trust/extracted", "crypto-policies", "gnutls/config",
    // Languages and tools.
    "gitconfig", "gitattributes", "java", "java-*", "maven/m2.conf", "maven/logging", "python3*",
    "perl", "R", "groff", "manpath.config", "texmf", "ImageMagick-*", "ghostscript", "xml", "sgml",
];
const SETTINGS_WITH_NETWORK: &[&str] = &["resolv.conf"];

/// Whether every child may execute what is at this real path.
pub(crate) fn is_system_program(real: &Path) -> bool {
    EXECUTE.iter().any(|folder| real.starts_with(folder))
}

pub(crate) fn system_grants(network: bool) -> Vec<PathGrant> {
    existing(system_paths(network)).collect()
}

fn system_paths(network: bool) -> impl Iterator<Item = (Access, PathBuf)> {
    let fixed = [(Access::Execute, EXECUTE), (Access::Write, WRITE), (Access::Read, READ)];
    let fixed = fixed
        .into_iter()
        .flat_map(|(access, paths)| paths.iter().map(move |path| (access, PathBuf::from(path))));
    let settings = settings(Path::new("/etc"), network);
    fixed.chain(settings.into_iter().map(|path| (Access::Read, path)))
}

/// Grants on those of the paths that this machine has, less any that an earlier one covers.
fn existing(paths: impl Iterator<Item = (Access, PathBuf)>) -> impl Iterator<Item = PathGrant> {
    let (origin, mut earlier) = (Origin::system(), Vec::<PathBuf>::new());
    paths.filter_map(move |(access, path)| {
        let grant = PathGrant::new(access, &path, None, Path::new("/"), origin.clone()).ok()?;
        let is_new = !earlier.iter().any(|known| grant.real.starts_with(known));
        earlier.push(grant.real.clone());
        is_new.then_some(grant)
    })
}

fn settings(etc: &Path, has_network: bool) -> Vec<PathBuf> {
    let present = fs::read_dir(etc).into_iter().flatten().flatten();
    let present = Vec::from_iter(present.filter_map(|entry| entry.file_name().into_string().ok()));
    let mut public = Vec::new();
    for name in SETTINGS.iter().chain(if has_network { SETTINGS_WITH_NETWORK } else { &[] }) {
        match name.strip_suffix('*') {
            Some(start) => (present.iter().filter(|name| name.starts_with(start)))
                .for_each(|name| _ = add_public_parts(&etc.join(name), &mut public)),
            None => _ = add_public_parts(&etc.join(name), &mut public),
        }
    }
    public
}

/// Adds what every user may read of `path`, since root's children could read the rest too. True if
/// that is all of it.
fn add_public_parts(path: &Path, public: &mut Vec<PathBuf>) -> bool {
    let Ok(metadata) = fs::metadata(path) else { return false };
    let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
    if metadata.permissions().mode() & needed != needed {
        return false;
    }
    if metadata.is_dir() {
        let Ok(entries) = fs::read_dir(path) else { return false };
        let earlier = public.len();
        let mut is_all = true;
        // A grant on a folder does not reach what its links lead to.
        for entry in entries.flatten().filter(|it| !it.file_type().is_ok_and(|it| it.is_symlink()))
        {
            is_all &= add_public_parts(&entry.path(), public);
        }
        if !is_all {
            return false;
        }
        public.truncate(earlier);
    }
    public.push(path.into());
    true
}

impl Policy {
    /// What the children of `rule` may reach besides the paths that were granted.
    pub(crate) fn system_paths(&self, rule: &Rule) -> impl Iterator<Item = PathGrant> {
        let cpu_files = if self.0.cpu_info.is_some() { READ_WITH_CPU_INFO } else { &[] };
        let cpu_files = cpu_files.iter().map(|path| (Access::Read, path.into()));
        existing(system_paths(rule.network).chain(cpu_files))
    }

    /// The absolute names by which a child may know `grant`, with their links.
    pub(crate) fn spelling_of(&self, grant: &PathGrant) -> Vec<PathBuf> {
        let names = if grant.is_renamed { Vec::new() } else { grant.wasi_names() };
        names.into_iter().map(PathBuf::from).filter(|name| name.is_absolute()).collect()
    }

    /// Each of the policy's rules, or else one that grants nothing, with `sh` for its program.
    pub(crate) fn trial_rules(&self) -> Result<Vec<Rule>> {
        let sh = Rule::implicit(&RunRule::new("/bin/sh"), Path::new("/"), Origin::system());
        let sh = sh.map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
        let with_sh = |rule: &std::sync::Arc<Rule>| {
            let mut rule = Rule::clone(rule);
            rule.paths.push(std::mem::replace(&mut rule.program, sh.program.clone()));
            (rule.typed, rule.absolute) = (sh.typed.clone(), sh.absolute.clone());
            Rule { is_script: false, ..rule }
        };
        let rules = Vec::from_iter(self.0.rules.iter().chain(&self.0.shell).map(with_sh));
        Ok(if rules.is_empty() { vec![sh] } else { rules })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_settings_that_anybody_may_read_are_granted() {
        let etc = tempfile::tempdir().unwrap();
        for (name, mode) in [
            ("passwd", 0o644),
            ("pip.conf", 0o644),
            ("gitconfig", 0o640),
            ("java-17/security/java.security", 0o644),
            ("java-17/management/jmxremote.access", 0o644),
            ("java-17/management/jmxremote.password", 0o600),
        ] {
            let path = etc.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            for step in path.ancestors().take_while(|step| *step != etc.path()) {
                let mode = if step == path { mode } else { 0o755 };
                fs::set_permissions(step, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
        let mut granted = settings(etc.path(), false);
        granted.sort();
        let expected = ["java-17/management/jmxremote.access", "java-17/security", "passwd"];
        assert_eq!(granted, expected.map(|name| etc.path().join(name)));
    }
}
