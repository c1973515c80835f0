//! Tells what a file that cannot run was meant for, so that the refusal can say what to do.

use wasmtime::Module;

use super::load_error::LoadError;

const NATIVE: &str = "a native program: run it under a policy with `lockgate exec`";
const TEXT: &str = "WebAssembly text: convert it with `wasm-tools parse`";
const WEB_PAGE: &str = "a web page: download the file itself";
const COMPRESSED: &str = "a compressed file: unpack it first";

/// How a file starts, and what it then is.
const SIGNATURES: &[(&[u8], &str)] = &[
    // The last byte is the ABI that Wasmtime gives its own ELF files.
    (b"\x7fELF\x02\x01\x01\xc8", "precompiled code: name the .wasm file that it came from"),
    (b"\x7fELF", NATIVE),
    (b"#!", "a script: run it under a policy with `lockgate exec`"),
    (b"(module", TEXT),
    (b"(component", TEXT),
    (b";;", TEXT),
    (b"<!doctype html", WEB_PAGE),
    (b"<html", WEB_PAGE),
    (b"\x1f\x8b", COMPRESSED),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"PK\x03\x04", COMPRESSED),
    (b"version https://git-lfs", "a pointer of Git LFS: fetch the file with `git lfs pull`"),
];

const WASM_BINDGEN: &str =
    "wasm-bindgen and JavaScript: build it without that, for the target wasm32-wasip2";
const EMSCRIPTEN: &str =
    "Emscripten's JavaScript: build it with wasi-sdk, or with -sSTANDALONE_WASM";

/// How an import's module or name starts if it is one for another kind of host, and that host.
const OTHER_HOSTS: &[(&str, &str)] = &[
    ("wasix_", "WASIX: build it for plain WASI, with the target wasm32-wasip1 or wasm32-wasip2"),
    (
        "thread-spawn",
        "wasi-threads, whose threads share memory: build it for a target without threads, such as wasm32-wasip1, and run several workers",
    ),
    ("wasi_unstable", "WASI preview 0: build it again with a current toolchain"),
    ("gojs", "Go's JavaScript host: build it with GOOS=wasip1"),
    ("__wbindgen", WASM_BINDGEN),
    ("__wbg_", WASM_BINDGEN),
    ("emscripten_", EMSCRIPTEN),
    ("_emscripten_", EMSCRIPTEN),
];

/// The refusal of a file that does not start as WebAssembly does.
pub(super) fn other_file(bytes: &[u8]) -> LoadError {
    let head = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let matches =
        |start: &[u8]| head.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    match SIGNATURES.iter().find(|(start, _)| matches(start)) {
        Some((_, kind)) => LoadError::Unsupported(format!(
            "this is not a WebAssembly component or module, but {kind}"
        )),
        None => LoadError::NotWasm,
    }
}

/// The refusal of a module that cannot be linked, if its imports show which host it was built for.
pub(crate) fn other_host(module: &Module) -> Option<LoadError> {
    let imports = |start: &str| {
        module.imports().any(|it| it.module().starts_with(start) || it.name().starts_with(start))
    };
    let shares_memory =
        module.imports().any(|it| it.ty().memory().is_some_and(|it| it.is_shared()));
    let host = match OTHER_HOSTS.iter().find(|(start, _)| imports(start)) {
        Some((_, host)) => host,
        None if shares_memory => {
            "threads that share memory: build it for a target without threads, such as wasm32-wasip1"
        }
        None => return None,
    };
    Some(LoadError::Unsupported(format!(
        "Lockgate cannot run this module, which was built for {host}"
    )))
}

/// Whether `name` is one such as `wasi:cli/run@0.3.0`. A release candidate's is not.
pub(crate) fn is_wasi_03(name: &str) -> bool {
    let patch = name.strip_prefix("wasi:").and_then(|rest| rest.split_once("@0.3."));
    patch.is_some_and(|(_, patch)| patch.parse::<u64>().is_ok())
}
