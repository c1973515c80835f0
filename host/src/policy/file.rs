//! The policy file, format version 1.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::builder::Entry;
use super::{Access, Expectation, Grants, Limits, Origin, PolicyError, Request, RunRule, Verdict};
use crate::text;

const VERSION: i64 = 1;
const MAX_BYTES: usize = 1 << 20;

type List<T> = Vec<Spanned<T>>;

/// Read first, so that a later version's new keys are not reported as mistakes.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Document {
    #[serde(rename = "version")]
    _version: i64,
    read: List<PathBuf>,
    write: List<PathBuf>,
    map: List<PathBuf>,
    dir: List<String>,
    fd: List<u32>,
    env: BTreeMap<String, Spanned<String>>,
    pass_env: List<String>,
    shell: Option<Spanned<bool>>,
    cpu_info: Option<Spanned<bool>>,
    unconfined_children: Option<Spanned<bool>>,
    team: TeamTable,
    limits: LimitsTable,
    run: Vec<RunTable>,
    expect: ExpectTable,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct TeamTable {
    names: Option<Spanned<Vec<String>>>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct LimitsTable {
    memory: Option<Size>,
    timeout: Option<Time>,
    shared: Option<Size>,
    children: Option<u32>,
    handles: Option<u32>,
    child_memory: Option<Size>,
    child_cpu: Option<Time>,
    child_file_size: Option<Size>,
    child_files: Option<u64>,
    child_processes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RunTable {
    program: Spanned<PathBuf>,
    name: Option<String>,
    args: Option<Spanned<Vec<String>>>,
    dir: Option<Spanned<PathBuf>>,
    #[serde(default)]
    read: List<PathBuf>,
    #[serde(default)]
    write: List<PathBuf>,
    #[serde(default)]
    exec: List<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    guest_env: BTreeSet<String>,
    #[serde(default)]
    network: bool,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct ExpectTable {
    allow: List<Vec<String>>,
    deny: List<Vec<String>>,
}

struct Size(u64);
struct Time(Duration);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input).ok();
        let size = text.and_then(|text| text.parse::<bytesize::ByteSize>().ok());
        size.map(|size| Self(size.0))
            .ok_or_else(|| de::Error::custom("expected a size in quotes, such as \"1GiB\""))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input).ok();
        let time = text.and_then(|text| humantime::parse_duration(&text).ok());
        time.map(Self)
            .ok_or_else(|| de::Error::custom("expected a time in quotes, such as \"30s\""))
    }
}

/// Turns byte offsets into `FILE:LINE`.
struct Lines {
    file: String,
    newlines: Vec<usize>,
}

impl Lines {
    fn origin(&self, offset: usize) -> Origin {
        let line = self.newlines.partition_point(|&newline| newline < offset) + 1;
        Origin::new(format!("{}:{line}", self.file))
    }

    fn split<T>(&self, value: Spanned<T>) -> (T, Origin) {
        let origin = self.origin(value.span().start);
        (value.into_inner(), origin)
    }

    fn error(&self, error: toml::de::Error) -> PolicyError {
        self.origin(error.span().map_or(0, |span| span.start)).error(error.message().trim_end())
    }
}

/// The file's grants. Its limits and expectations are added to those given.
pub(super) fn read(
    path: &Path,
    limits: &mut Limits,
    expectations: &mut Vec<Expectation>,
) -> Result<Vec<(Entry, Origin)>, PolicyError> {
    let file = text::escaped(&path.to_string_lossy());
    let refuse = |cause: &dyn Display| Origin::new(&*file).error(cause);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|opened| opened.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() > MAX_BYTES {
        return Err(refuse(&"a policy file may be at most 1 MiB"));
    }
    let lines = Lines { file, newlines: memchr::memchr_iter(b'\n', &bytes).collect() };
    let source = str::from_utf8(&bytes).map_err(|error| {
        lines.origin(error.valid_up_to()).error("this is not UTF-8: save the file as UTF-8")
    })?;

    let header: Header = toml::from_str(source).map_err(|error| lines.error(error))?;
    let Some((version, origin)) = header.version.map(|version| lines.split(version)) else {
        return Err(lines.origin(0).error("the file must start with `version = 1`"));
    };
    if version != VERSION {
        let advice = if version > VERSION { ": upgrade Lockgate" } else { "" };
        return Err(origin.error(format_args!(
            "this is policy version {version}, but only version {VERSION} is understood{advice}"
        )));
    }

    let mut document: Document = toml::from_str(source).map_err(|error| lines.error(error))?;
    std::mem::take(&mut document.limits).apply(limits);
    let ExpectTable { allow, deny } = std::mem::take(&mut document.expect);
    for (verdict, cases) in [(Verdict::Allow, allow), (Verdict::Deny, deny)] {
        for (words, origin) in cases.into_iter().map(|case| lines.split(case)) {
            let request = Request::parse_at(&words, &origin)?;
            if let Request::Read(uri) | Request::Write(uri) | Request::Map(uri) = &request
                && let Some(cause) = Grants::malformation(uri)
            {
                return Err(origin.error(cause));
            }
            expectations.push(Expectation { request, verdict, origin: origin.to_string() });
        }
    }
    Ok(document.entries(&lines))
}

impl Document {
    fn entries(self, lines: &Lines) -> Vec<(Entry, Origin)> {
        let mut entries = Vec::new();
        for (access, paths) in
            [(Access::Read, self.read), (Access::Write, self.write), (Access::Map, self.map)]
        {
            for (path, origin) in paths.into_iter().map(|path| lines.split(path)) {
                entries.push((Entry::Path { access, path, alias: None }, origin));
            }
        }
        for (dir, origin) in self.dir.into_iter().map(|dir| lines.split(dir)) {
            let (host, guest) = dir.split_once("::").unwrap_or((&dir, &dir));
            let (path, alias) = (host.into(), Some(guest.into()));
            entries.push((Entry::Path { access: Access::Write, path, alias }, origin));
        }
        for (number, origin) in self.fd.into_iter().map(|number| lines.split(number)) {
            entries.push((Entry::InheritedDescriptor(number), origin));
        }
        for (name, origin) in self.pass_env.into_iter().map(|name| lines.split(name)) {
            entries
                .extend(std::env::var(&name).ok().map(|value| (Entry::Env(name, value), origin)));
        }
        for (name, value) in self.env {
            let (value, origin) = lines.split(value);
            entries.push((Entry::Env(name, value), origin));
        }
        let switches = [
            (self.shell, Entry::Shell),
            (self.cpu_info, Entry::CpuInfo),
            (self.unconfined_children, Entry::Unconfined),
        ];
        for (switch, entry) in switches {
            if let Some((true, origin)) = switch.map(|switch| lines.split(switch)) {
                entries.push((entry, origin));
            }
        }
        if let Some((names, origin)) = self.team.names.map(|names| lines.split(names)) {
            entries.push((Entry::TeamNames(names), origin));
        }
        entries.extend(self.run.into_iter().map(|table| table.entry(lines)));
        entries
    }
}

impl RunTable {
    fn entry(self, lines: &Lines) -> (Entry, Origin) {
        let (program, origin) = lines.split(self.program);
        let mut paths = Vec::new();
        for (access, list) in
            [(Access::Read, self.read), (Access::Write, self.write), (Access::Execute, self.exec)]
        {
            paths.extend(
                list.into_iter()
                    .map(|path| lines.split(path))
                    .map(|(path, at)| (access, path, Some(at))),
            );
        }
        let rule = RunRule {
            program,
            name: self.name,
            args: self.args.map(|args| lines.split(args)).map(|(args, at)| (args, Some(at))),
            dir: self.dir.map(|dir| lines.split(dir)).map(|(dir, at)| (dir, Some(at))),
            paths,
            env: self.env,
            guest_env: self.guest_env,
            network: self.network,
        };
        (Entry::Run(rule.into()), origin)
    }
}

impl LimitsTable {
    fn apply(self, limits: &mut Limits) {
        let bytes = |size: Option<Size>| size.map(|size| size.0);
        let time = |time: Option<Time>| time.map(|time| time.0);
        *limits = Limits {
            memory: bytes(self.memory).unwrap_or(limits.memory),
            timeout: time(self.timeout).or(limits.timeout),
            shared: bytes(self.shared).unwrap_or(limits.shared),
            children: self.children.unwrap_or(limits.children),
            handles: self.handles.unwrap_or(limits.handles),
            child_memory: bytes(self.child_memory).or(limits.child_memory),
            child_cpu: time(self.child_cpu).or(limits.child_cpu),
            child_file_size: bytes(self.child_file_size).or(limits.child_file_size),
            child_files: self.child_files.or(limits.child_files),
            child_processes: self.child_processes.or(limits.child_processes),
        };
    }
}
