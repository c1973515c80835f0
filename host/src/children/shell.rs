//! How bash is asked to run a guest's line.

use std::collections::BTreeMap;

const OPTIONS: [&str; 6] = ["--noprofile", "--norc", "-o", "pipefail", "-c", "--"];

/// Names a file that bash runs first. That keeps the prelude out of the line, and so out of bash's
/// messages and their line numbers.
const PRELUDE_VARIABLE: &str = "BASH_ENV";
const PRELUDE_PATH: &str = "/proc/self/fd/3";

/// Under `pipefail`, `yes | head` ends with SIGPIPE's 141, which would also hide a real failure further
/// left. This exits with that failure if there is one, and with 0 if the last command had all it wanted.
const JUDGE_SIGPIPE: &str = r#"
exec 3<&-
unset BASH_ENV
# A line that exits by itself has chosen its status. Running `set` first clears PIPESTATUS.
exit() { set -- "${@:-$?}"; builtin exit "$@"; }
trap '
    # The status of the line, and then that of each stage of its last pipeline.
    set -- $? "${PIPESTATUS[@]}"
    # Under set -e, the rest of the line may have been skipped.
    if [[ $1 == 141 && $# -gt 2 && " ${*:2} " == *" 141 "* && $- != *e* ]]; then
        for status; do
            [[ $status == 0 || $status == 141 ]] || exit $status
        done
        exit $status
    fi
' EXIT
"#;

pub(crate) struct ShellLine {
    pub args: Vec<String>,
    /// To add to bash's variables.
    pub env: BTreeMap<String, String>,
    /// For bash to read from descriptor 3.
    pub prelude: Option<String>,
}

impl ShellLine {
    /// `variables` are those that the policy gives to bash.
    pub fn new<'a>(
        line: &str,
        mut variables: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Self {
        let args = OPTIONS.into_iter().chain([line]).map(String::from).collect();
        // With a trap, bash stays until the end, and would report its last command's signal as a code.
        if !may_end_in_pipeline(line) {
            return Self { args, env: BTreeMap::new(), prelude: None };
        }
        let mut prelude = JUDGE_SIGPIPE.to_owned();
        if let Some((_, file)) = variables.find(|(name, _)| *name == PRELUDE_VARIABLE) {
            let file = shell_words::quote(file);
            prelude += &format!("export BASH_ENV={file}\nif [[ -e {file} ]]; then . {file}; fi\n");
        }
        let env = [(PRELUDE_VARIABLE.into(), PRELUDE_PATH.into())].into();
        Self { args, env, prelude: Some(prelude) }
    }
}

/// Not if `&&` follows a pipe: a 141 may then mean that something was skipped.
fn may_end_in_pipeline(line: &str) -> bool {
    let operators = unquoted(line).unwrap_or_else(|| line.into());
    operators.split_once('|').is_some_and(|(_, rest)| !rest.contains("&&"))
}

/// `line` with a space for each quoted or escaped part. None if only bash could tell which those are,
/// as in a comment, a here-document or a substitution.
fn unquoted(line: &str) -> Option<String> {
    let (mut kept, mut quote) = (String::new(), None);
    let mut rest = line.chars();
    while let Some(c) = rest.next() {
        match (quote, c, rest.clone().next()) {
            (Some(open), ..) if c == open => quote = None,
            (Some('\''), ..) => {}
            (_, '\\', _) => kept.extend(rest.next().map(|_| ' ')),
            (_, '`', _) | (Some(_), '$', Some('(' | '{')) => return None,
            (Some(_), ..) => {}
            (None, '#', _) | (None, '<', Some('<')) | (None, '$', Some('\'')) => return None,
            (None, '\'' | '"', _) => {
                quote = Some(c);
                kept.push(' ');
            }
            (None, ..) => kept.push(c),
        }
    }
    quote.is_none().then_some(kept)
}
