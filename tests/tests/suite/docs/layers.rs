//! The host's modules depend on one another as `docs/architecture.md` says.

use std::fs;
use std::path::Path;

use lockgate_tests::repository;

use super::files_beneath;

/// The modules in the page's table, from the top layer down.
fn documented_layers() -> Vec<String> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = page.split_once("| module | job |").unwrap().1.split("\n\n").next().unwrap();
    table
        .lines()
        .filter_map(|row| Some(row.strip_prefix("| `")?.split('`').next()?.into()))
        .collect()
}

/// The first two segments of each path that starts at the crate's root. `file` is beneath `src`.
fn uses(file: &Path, source: &str) -> Vec<(String, String)> {
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = code.collect::<Vec<_>>().join("\n").replace(&"super::".repeat(depth), "crate::");
    // A nested test module's `super` is only its own file.
    let code = code.split("#[cfg(test)]\nmod tests").next().unwrap().replace("$crate::", "crate::");
    let segments = |rest: &str| {
        let mut words = rest.split("::").map(|word| {
            word.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>()
        });
        (words.next().unwrap(), words.next().unwrap_or_default())
    };
    code.split("crate::").skip(1).map(segments).collect()
}

fn violations(layers: &[String], file: &Path, source: &str) -> Vec<String> {
    let rank = |module: &str| layers.iter().position(|layer| layer == module);
    let parts: Vec<_> = file.iter().map(|part| part.to_str().unwrap()).collect();
    let is_wrong = |(module, child): &(String, String)| match rank(module) {
        None => true,
        Some(_) if module == "capability" && parts[0] == "capability" => child != parts[1],
        used => used < rank(parts[0]),
    };
    let wrong = uses(file, source).into_iter().filter(is_wrong);
    wrong
        .map(|(module, child)| format!("{} uses crate::{module}::{child}", file.display()))
        .collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let (layers, root) = (documented_layers(), repository().join("host/src"));
    let names =
        fs::read_dir(&root).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut on_disk: Vec<_> = names.filter(|name| name != "lib.rs").collect();
    let mut documented = layers.clone();
    on_disk.sort();
    documented.sort();
    assert_eq!(on_disk, documented);

    // The command is a crate of its own, so the compiler holds it to the public API.
    let library = layers.iter().filter(|layer| *layer != "cli");
    let found: Vec<_> = library
        .flat_map(|layer| files_beneath(&root.join(layer)))
        .filter(|file| file.extension() == Some("rs".as_ref()))
        .flat_map(|file| {
            let source = fs::read_to_string(&file).unwrap();
            violations(&layers, file.strip_prefix(&root).unwrap(), &source)
        })
        .collect();
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_check_notices_each_way_to_break_the_layers() {
    let broken = |file: &str, source: &str| {
        !violations(&documented_layers(), Path::new(file), source).is_empty()
    };
    assert!(broken("policy/a.rs", "use crate::gate::Gate;"));
    assert!(broken("policy/a.rs", "use super::super::gate::Gate;"));
    assert!(broken("gate/a.rs", "use crate::Policy;"));
    assert!(broken("gate/a.rs", "use crate::{policy, runtime};"));
    assert!(broken("capability/sync/mod.rs", "use crate::capability::pipes::State;"));
    assert!(!broken("gate/a.rs", "use crate::policy::Policy;"));
}
