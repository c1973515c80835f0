//! Folders whose purpose is known, so that a policy can say what holds of them in every checkout.

use std::path::{Path, PathBuf};

use crate::policy::{Access, Request, Tolerance};

/// Caches that their tools do without, each as its entries for `tolerate-within`. A fresh clone has
/// none of them, so a grant would have to cover the folder that they are made in.
const OPTIONAL_CACHES: [&[&str]; 2] =
    [&["__pycache__"], &[".pytest_cache", "pytest-cache-files-*"]];

/// A folder that a tool manages. Its files differ between checkouts, so it is granted as one thing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::learn) enum Managed {
    Git,
    Packages,
    /// The kernel's description of this machine and its limits.
    Machine,
}

impl Managed {
    /// The outermost one that holds `path`, but not the working directory `cwd`.
    pub fn around<'p>(path: &'p Path, cwd: &Path) -> Option<(Self, &'p Path)> {
        let folders = path.ancestors().take_while(|folder| !cwd.starts_with(folder));
        folders.filter_map(|folder| Some((Self::of(folder)?, folder))).last()
    }

    pub fn of(folder: &Path) -> Option<Self> {
        let is_environment =
            || ["pyvenv.cfg", "conda-meta"].iter().any(|it| folder.join(it).exists());
        let kind = match folder.file_name()?.to_str()? {
            ".git" => Self::Git,
            "node_modules" | "vendor" => Self::Packages,
            _ if folder == Path::new("/sys/fs/cgroup") || folder == Path::new("/sys/devices") => {
                Self::Machine
            }
            _ if is_environment() => Self::Packages,
            _ => return None,
        };
        folder.is_dir().then_some(kind)
    }

    pub fn comment(self, access: Access) -> &'static str {
        match (self, access) {
            (Self::Git, Access::Write) => {
                "Git's own folder. This exposes the history, .git/config and the hooks to change."
            }
            (Self::Git, _) => "Git's own folder. This exposes the whole history and .git/config.",
            (Self::Packages, Access::Write) => {
                "Installed packages, which must exist. The run wrote here, so this exposes them to change."
            }
            (Self::Packages, _) => "Installed packages, which must exist.",
            (Self::Machine, _) => "The names in it differ from one machine to the next.",
        }
    }
}

/// The entries for `tolerate-within` of the optional cache that holds `real`, if one does.
pub(in crate::learn) fn optional_cache(real: &Path, cwd: &Path) -> Option<&'static [&'static str]> {
    let holds = |name: &&str| {
        let tolerance = Tolerance::WithinName { name: name.to_string(), base: cwd.into() };
        tolerance.spans(&Request::Read(String::new()), real)
    };
    OPTIONAL_CACHES.into_iter().find(|names| names.iter().any(holds))
}

/// The source file for which Python's compiled file at `real` stood in.
pub(super) fn source_of_bytecode(real: &Path) -> Option<PathBuf> {
    let folder = real.parent().filter(|cache| cache.ends_with("__pycache__"))?.parent()?;
    let (module, _) = real.file_name()?.to_str()?.split_once('.')?;
    Some(folder.join(format!("{module}.py"))).filter(|source| source.is_file())
}

#[rustfmt::skip]
const SOURCE_EXTENSIONS: &[&str] = &[
    "c", "cc", "cjs", "cpp", "cs", "cts", "go", "h", "hpp", "java", "js", "jsx", "kt", "lua", "mjs",
    "mts", "php", "py", "pyi", "rb", "rs", "scala", "svelte", "swift", "ts", "tsx", "vue", "zig",
];

pub(super) fn is_source_code(file: &Path) -> bool {
    file.extension().is_some_and(|found| SOURCE_EXTENSIONS.iter().any(|known| found == *known))
}

/// Whether a file or folder with this name must not be exposed unless the run read it.
pub(super) fn may_hold_secrets(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_marker = matches!(&*name, ".gitignore" | ".gitkeep" | ".gitattributes");
    let is_key =
        [".key", ".pem", ".p12", ".pfx", ".env"].iter().any(|ending| name.ends_with(ending));
    let is_named_so = ["secret", "credential", "password"].iter().any(|word| name.contains(word));
    name.starts_with('.') && !is_marker || is_key || is_named_so
}
