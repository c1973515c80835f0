//! What is asked of a policy.

use std::collections::BTreeMap;
use std::fmt;

use super::uri::Location;
use crate::base::text;
use crate::policy::{Access, Origin, PolicyError};

/// Something that a guest asks for. It prints as the words that `lockgate check` takes.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Request {
    /// To read a path, a `file://` URI or `fd:///N`.
    Read(String),
    /// To create or write one.
    Write(String),
    /// To map one into memory.
    Map(String),
    /// To start a program.
    #[non_exhaustive]
    Run {
        /// The name of a rule.
        program: String,
        /// The arguments after that name.
        args: Vec<String>,
        /// The variables that the guest sets.
        env: BTreeMap<String, String>,
        /// The working directory, if the guest sets one.
        dir: Option<String>,
    },
    /// To have bash run a line.
    #[non_exhaustive]
    Shell {
        /// The line.
        line: String,
        /// The variables that the guest sets.
        env: BTreeMap<String, String>,
        /// The working directory, if the guest sets one.
        dir: Option<String>,
    },
    /// To learn the CPU's shape.
    CpuInfo,
    /// To open the team object of this name.
    Team(String),
    /// To see the names in a folder.
    List(String),
    /// To connect to `HOST:PORT`.
    Net(String),
    /// For a child or one of its descendants, to start the program at this path.
    Exec(String),
    /// For a child or one of its descendants, to make the system call of this name.
    Call(String),
    /// To send an HTTP request to the origin of an `[[http]]` table.
    #[non_exhaustive]
    Http {
        /// Such as `GET`.
        method: String,
        /// The URL. A run leaves out its query, which is not judged.
        url: String,
    },
    /// To accept TCP connections at `[ADDRESS:]PORT`.
    Listen(String),
}

/// What [`Request::Run`] and [`Request::Shell`] have in common.
pub(crate) struct Launch<'a> {
    /// The name of the program. A shell line has none, and is the only argument.
    pub program: Option<&'a str>,
    pub args: &'a [String],
    pub env: &'a BTreeMap<String, String>,
    pub dir: Option<&'a str>,
}

impl Request {
    /// Reads `read PATH`, `write PATH`, `map PATH`, `list PATH`, `run PROGRAM ARG...`, `shell LINE`,
    /// `net HOST:PORT`, `http METHOD URL`, `listen [ADDRESS:]PORT`,
    /// `cpu-info`, `team NAME`, `exec PATH` or `call NAME`.
    pub fn parse<S: AsRef<str>>(words: &[S]) -> Result<Self, PolicyError> {
        Self::parse_at(words, &Origin::new(text::words(words)))
    }

    pub(crate) fn parse_at<S: AsRef<str>>(
        words: &[S],
        origin: &Origin,
    ) -> Result<Self, PolicyError> {
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        Ok(match words[..] {
            ["read", path] => Self::Read(path.into()),
            ["write", path] => Self::Write(path.into()),
            ["map", path] => Self::Map(path.into()),
            ["run", program, ref args @ ..] => {
                Self::run(program.into(), args.iter().map(|&arg| arg.into()).collect())
            }
            ["shell", line] => Self::shell(line.into()),
            ["list", path] => Self::List(path.into()),
            ["net", address] => Self::Net(address.into()),
            ["listen", address] => Self::Listen(address.into()),
            ["http", method, url] => Self::Http { method: method.into(), url: url.into() },
            ["exec", path] => Self::Exec(path.into()),
            ["call", name] => Self::Call(name.into()),
            ["cpu-info"] => Self::CpuInfo,
            ["team", name] => Self::Team(name.into()),
            _ => {
                return Err(origin.error(
                    "a request is read|write|map|list|exec PATH, run PROGRAM ARG..., shell LINE, net HOST:PORT, http METHOD URL, listen [ADDRESS:]PORT, cpu-info, team NAME or call NAME",
                ));
            }
        })
    }

    pub(crate) fn run(program: String, args: Vec<String>) -> Self {
        Self::Run { program, args, env: BTreeMap::new(), dir: None }
    }

    pub(crate) fn shell(line: String) -> Self {
        Self::Shell { line, env: BTreeMap::new(), dir: None }
    }

    /// The words that [`parse`](Self::parse) reads. They leave out variables and the directory.
    pub fn words(&self) -> Vec<&str> {
        match self {
            Self::Read(path) => vec!["read", path],
            Self::Write(path) => vec!["write", path],
            Self::Map(path) => vec!["map", path],
            Self::Run { program, args, .. } => {
                ["run", program].into_iter().chain(args.iter().map(String::as_str)).collect()
            }
            Self::Shell { line, .. } => vec!["shell", line],
            Self::CpuInfo => vec!["cpu-info"],
            Self::Team(name) => vec!["team", name],
            Self::List(path) => vec!["list", path],
            Self::Net(address) => vec!["net", address],
            Self::Listen(address) => vec!["listen", address],
            Self::Http { method, url } => vec!["http", method, url],
            Self::Exec(path) => vec!["exec", path],
            Self::Call(name) => vec!["call", name],
        }
    }

    /// The request for `access` to a file.
    pub(crate) fn file(access: Access, uri: String) -> Self {
        match access {
            Access::Read => Self::Read(uri),
            Access::Write => Self::Write(uri),
            Access::Map => Self::Map(uri),
            Access::List => Self::List(uri),
            Access::Execute => Self::Exec(uri),
        }
    }

    /// The path or URI in a request for a file or a child's program.
    pub(crate) fn file_name(&self) -> Option<&str> {
        match self {
            Self::Read(name)
            | Self::Write(name)
            | Self::Map(name)
            | Self::List(name)
            | Self::Exec(name) => Some(name),
            _ => None,
        }
    }

    /// Why no policy could decide this request, if none could.
    pub(crate) fn malformation(&self) -> Option<&'static str> {
        match self {
            Self::Read(uri) | Self::Write(uri) | Self::Map(uri) | Self::List(uri) => {
                Location::parse(uri).err()
            }
            Self::Run { .. } | Self::Shell { .. } | Self::CpuInfo | Self::Team(_) => None,
            Self::Net(address) => crate::policy::net::malformation(address),
            Self::Listen(address) => crate::policy::net::parse_listener(address).err(),
            Self::Http { method, url } => crate::policy::net::parse_request(method, url).err(),
            Self::Exec(_) | Self::Call(_) => None,
        }
    }

    pub(crate) fn launch(&self) -> Option<Launch<'_>> {
        let (program, args, env, dir) = match self {
            Self::Run { program, args, env, dir } => (Some(&**program), &args[..], env, dir),
            Self::Shell { line, env, dir } => (None, std::slice::from_ref(line), env, dir),
            _ => return None,
        };
        Some(Launch { program, args, env, dir: dir.as_deref() })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::words(&self.words()))?;
        let Some(launch) = self.launch() else { return Ok(()) };
        if let Some(dir) = launch.dir {
            write!(f, " (in {})", text::word(dir))?;
        }
        if !launch.env.is_empty() {
            write!(f, " (setting {})", text::words(&launch.env.keys().collect::<Vec<_>>()))?;
        }
        Ok(())
    }
}

/// The values of variables are left out, since they may be secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&format_args!("{self}")).finish()
    }
}
