//! The folders that a module starts with. Each language makes something else of their names.

use std::path::{Path, PathBuf};

use wasmparser::{Parser, Payload};

use crate::capability::files::Descriptor;
use crate::policy::{PathGrant, Policy};

/// How a module turns a path into a preopen and a path from there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PathStyle {
    /// Go keeps a working directory of its own, and makes each path absolute first.
    Go,
    /// Any other may use a C library, which sends `/a` and `a` as the same text.
    Unknown,
}

impl PathStyle {
    /// Go's linker signs a module in two custom sections, of which a user can turn off the first.
    pub fn of(wasm: &[u8]) -> Self {
        let is_signature = |payload: Payload<'_>| match payload {
            Payload::CustomSection(section) if section.name() == "producers" => {
                memchr::memmem::find(section.data(), b"Go cmd/compile").is_some()
            }
            Payload::CustomSection(section) => section.name() == "go:buildid",
            _ => false,
        };
        let mut payloads = Parser::new(0).parse_all(wasm).map_while(Result::ok);
        if Parser::is_core_wasm(wasm) && payloads.any(is_signature) {
            Self::Go
        } else {
            Self::Unknown
        }
    }
}

/// Each preopen with its name, in order. `may_be_approved` gives a module with no grants somewhere to
/// ask from.
pub(super) fn preopens(
    policy: &Policy,
    style: PathStyle,
    may_be_approved: bool,
) -> Vec<(String, Descriptor)> {
    let has_host_names = policy.guest_paths().any(|grant| !grant.is_renamed);
    let cwd = policy.cwd().to_str().filter(|&cwd| has_host_names && cwd != "/");
    // Go takes `PWD` for its working directory, if it is given one.
    let is_cwd = |path: &Path| path == policy.cwd() || Some(path) == policy.shell_cwd();
    let is_misled =
        policy.guest_env().any(|(name, value)| name == "PWD" && !is_cwd(value.as_ref()));

    let mut all = Vec::new();
    if let Some(cwd) = cwd {
        // Go, Zig and AssemblyScript take the first preopen for their working directory. Go matches
        // names as text, so without the slash /job would also match /jobs.
        let name = format!("{cwd}/");
        all.push((name.clone(), Descriptor::exactly("".as_ref())));
        if style == PathStyle::Go && !is_misled {
            let shell_name = policy.shell_cwd().and_then(Path::to_str).map(|it| format!("{it}/"));
            all.extend(shell_name.map(|name| (name, Descriptor::exactly("".as_ref()))));
            all.push(("/".into(), Descriptor::exactly("/".as_ref())));
            return all;
        }
        // In /app, a C library also matches the relative `app/x` against that name. Of two preopens
        // with one name it takes the last, and this one leaves both readings open.
        all.push((name, Descriptor::preopen(cwd.as_ref())));
    }
    // Some programs look for a folder by its name. Go would misread an absolute one that is not new,
    // and the root serves those anyway.
    let folders = policy.guest_paths().filter(|it| it.is_dir);
    let (new_names, others): (Vec<_>, Vec<_>) =
        folders.partition(|it| it.is_renamed && it.name.has_root());
    let name_of = |grant: &PathGrant| grant.name.components().collect::<PathBuf>();
    let has_root = may_be_approved || policy.guest_paths().next().is_some();
    let mut names = Vec::from_iter(new_names.into_iter().map(name_of));
    names.extend(has_root.then(|| PathBuf::from("/")).filter(|root| !names.contains(root)));
    names.extend(others.into_iter().map(name_of).filter(|name| !name.has_root()));
    let named = |name: &PathBuf| Some((name.to_str()?.into(), Descriptor::preopen(name)));
    all.extend(names.iter().filter_map(named));
    all
}
