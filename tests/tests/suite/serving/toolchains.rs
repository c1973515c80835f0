//! Handlers as other toolchains leave them.

use std::process::Command;

use lockgate_tests::{Dir, Running, installed, repository};

use super::patient_server;
use crate::network::built_once;

/// A line that copies the WIT of `wasi:http` 0.2 from Wasmtime's crate into the folder `wit`.
fn copy_wit() -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--locked", "--filter-platform=host-tuple"]);
    let metadata = Running::start(cargo.current_dir(repository())).finish().json();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|it| it["name"] == "wasmtime-wasi-http").unwrap();
    let folder = package["manifest_path"].as_str().unwrap().replace("Cargo.toml", "wit");
    format!("cp -r {} wit", shell_words::quote(&folder))
}

fn answers_under_each(flag_sets: &[&str], guest: &str) {
    for flags in flag_sets {
        let dir = Dir::new();
        let server = patient_server(&dir, &format!("{flags} {guest}"));
        for word in ["one", "two", "three"] {
            let answer = server.connect().post("/path", word.as_bytes());
            assert_eq!(answer.ok(), format!("POST /path {}", word.to_uppercase()));
        }
    }
}

#[test]
fn a_handler_from_jco() {
    if installed(&["jco"]) {
        let build = "jco componentize app.js -w wit -n wasi:http/proxy -o built.wasm";
        // jco offers the `fetch` event only to a world of the version that its engine was built for.
        let relabel = r"sed -i -E 's/0\.2\.1[0-9]/0.2.10/' wit/*.wit wit/deps/*.wit";
        let build = format!("{}; {relabel}; {build}", copy_wit());
        // Its engine has one `fetch` event for its whole life, so it cannot be reused.
        answers_under_each(&[""], &built_once("app.js", include_str!("app.js"), &build));
    }
}

#[test]
fn a_handler_from_componentize_py() {
    if installed(&["componentize-py"]) {
        let build = "componentize-py -d wit -w wasi:http/proxy componentize app -o built.wasm";
        let build = format!("{}; {build}", copy_wit());
        let guest = built_once("app.py", include_str!("app.py"), &build);
        answers_under_each(&["", "--reuse --max-requests 1"], &guest);
    }
}
