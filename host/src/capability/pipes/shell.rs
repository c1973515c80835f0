//! How bash is asked to run a guest's line.

const OPTIONS: [&str; 6] = ["--noprofile", "--norc", "-o", "pipefail", "-c", "--"];

/// Under `pipefail`, `yes | head` ends with SIGPIPE's 141, which would also hide a real failure further
/// left. This exits with that failure if there is one, and with 0 if the last command had all it wanted.
/// It leaves 141 alone after `exit 141`, and under `set -e`, where the rest may have been skipped.
const JUDGE_SIGPIPE: &str = r#"trap 'set -- $? "${PIPESTATUS[@]}"; if [[ $1 == 141 && $# -gt 2 && " ${*:2} " == *" 141 "* && $- != *e* && $BASH_COMMAND != exit* ]]; then for status; do [[ $status =~ ^(0|141)$ ]] || exit $status; done; exit $status; fi' EXIT; "#;

pub(super) fn bash_arguments(line: &str) -> Vec<String> {
    // After `&&`, too, a 141 may mean that something was skipped.
    let ends_in_pipeline = line.split_once('|').is_some_and(|(_, rest)| !rest.contains("&&"));
    let prelude = if ends_in_pipeline { JUDGE_SIGPIPE } else { "" };
    OPTIONS.map(String::from).into_iter().chain([format!("{prelude}{line}")]).collect()
}
