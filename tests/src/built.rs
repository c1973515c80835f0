//! Where `make` leaves the host and the guests.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lockgate::{Guest, Runtime};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn target_dir() -> PathBuf {
    let program = env::current_exe().unwrap();
    let target = program.ancestors().find(|folder| folder.join("guests/wordfreq.wasm").exists());
    target.expect("the guests are not built: use `make test`").into()
}

/// An example, or else a test guest.
pub fn guest_path(name: &str) -> PathBuf {
    let paths = ["guests", "wasm32-wasip2/release", "wasm32-wasip1"]
        .map(|dir| format!("{dir}/{name}.wasm"));
    let found = paths.iter().map(|path| target_dir().join(path)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("the guest {name} is not built: use `make test`"))
}

/// Test data that is no part of the project, and may be missing: see `docs/architecture.md`.
pub fn shared_data(name: &str) -> PathBuf {
    env::var_os("LOCKGATE_SHARED").map_or(repository().join("../shared"), Into::into).join(name)
}

/// Stands in for `~/.cache`.
pub fn cache_home() -> PathBuf {
    target_dir().join("test-cache")
}

pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::with_cache_dir(Some(&cache_home().join("lockgate"))).unwrap());
    &RUNTIME
}

pub fn guest(name: &str) -> Guest {
    runtime().load(guest_path(name)).unwrap()
}
