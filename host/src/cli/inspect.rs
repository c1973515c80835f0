//! `lockgate inspect`

use std::path::Path;

use anyhow::{Context, Result};
use lockgate::{Import, Runtime};

const READ: &str = "--allow-read PATH or --allow-fd N";

/// The start of an interface's name, the function that calls for a grant if only one does, and the grant.
const NEEDS: &[(&str, Option<&str>, &str)] = &[
    ("lockgate:sys/pipes@", Some("[constructor]command"), "--allow-run 'PROGRAM [PATTERN]...'"),
    ("lockgate:sys/pipes@", Some("[static]command.shell"), "--allow-shell"),
    ("lockgate:sys/pipes@", Some("[static]reader.open"), READ),
    ("lockgate:sys/pipes@", Some("[static]writer.open"), "--allow-write PATH or --allow-fd N"),
    ("lockgate:sys/data-loader@", None, READ),
    ("lockgate:sys/data-loader@", Some("[method]loader.map"), "--allow-map PATH to map, not read"),
    ("lockgate:sys/cpu-info@", None, "--allow-cpu-info"),
    ("wasi:cli/environment@", Some("get-environment"), "--env NAME[=VALUE]"),
    ("wasi:filesystem/", None, "--allow-read DIR, --allow-write DIR or --dir HOST[::GUEST]"),
    ("wasi:sockets/", None, "always refused: no flag gives a guest the network"),
];

/// What the host has, by the start of its name.
const PROVIDED: &[&str] = &[
    "lockgate:sys/",
    "wasi:cli/",
    "wasi:clocks/",
    "wasi:filesystem/",
    "wasi:io/",
    "wasi:random/",
    "wasi:sockets/",
];

pub fn report(component: &Path) -> Result<String> {
    let inspection =
        Runtime::new()?.inspect(component).with_context(|| component.display().to_string())?;
    let width =
        inspection.imports.iter().map(|import| import.name.len()).max().unwrap_or(0).min(48);
    let describe = |import: &Import| format!("{:width$}  {}\n", import.name, needs(import));
    let mut report: String = inspection.imports.iter().map(describe).collect();
    if report.is_empty() {
        report += "it imports nothing\n";
    }
    if let Some(problem) = inspection.problem {
        report += &format!("`lockgate run` would refuse it: {problem}\n");
    }
    Ok(report)
}

fn needs(import: &Import) -> String {
    let uses = |function: &str| import.functions.iter().any(|used| used == function);
    let flags: Vec<&str> = NEEDS
        .iter()
        .filter(|(start, function, _)| import.name.starts_with(start) && function.is_none_or(uses))
        .map(|&(.., flags)| flags)
        .collect();
    match &flags[..] {
        [] if PROVIDED.iter().any(|start| import.name.starts_with(start)) => {
            "no flag needed".into()
        }
        [] => "not provided by Lockgate".into(),
        flags => flags.join("; "),
    }
}
