//! A guest's ordinary file calls, as a preview 1 module and as a component for WASI 0.2 and for 0.3.

mod differential;
mod exclusions;
mod hidden;
mod hidden_from_children;
mod limits;
mod loader;
mod meaning;
mod mounts;
mod preview1;
mod replaced;
mod resolver;
mod seen;

use lockgate_tests::Dir;

const GUESTS: [&str; 3] = ["@files", "@files_p1", "@files_p3"];

/// The lines that `guest` prints for `operations`. `$PWD` stands for the folder in both.
#[track_caller]
fn results(dir: &Dir, guest: &str, flags: &str, operations: &str) -> Vec<String> {
    let line = format!("run {flags} {guest} {operations}");
    let line = line.replace("$PWD", dir.path("").to_str().unwrap().trim_end_matches('/'));
    dir.lockgate(&line).ok().lines().map(String::from).collect()
}

/// Asserts what each operation prints, for each kind of guest in a new folder from `setup`.
#[track_caller]
fn expect(setup: impl Fn(&Dir), flags: &str, cases: &[(&str, &str)]) {
    for guest in GUESTS {
        let dir = Dir::new();
        setup(&dir);
        let operations = Vec::from_iter(cases.iter().map(|case| case.0));
        let got = results(&dir, guest, flags, &operations.join(" then "));
        let got = Vec::from_iter(operations.into_iter().zip(got.iter().map(String::as_str)));
        assert_eq!(got, cases, "{guest} under {flags}");
    }
}
