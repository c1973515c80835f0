//! What `--explain` costs a child that does little but open files.

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, digest};

/// Whole commands. The text is in no file, so `grep` reads all of each and exits with 1.
pub fn watching(inputs: &Inputs) -> Finding {
    let search = |flags: &'static str| {
        let job = "-c 'grep -r lockgate-has-no-such-text /usr/include; echo $?'";
        let line = format!("run --timeout 10m --allow-shell {flags} @pipe {job}");
        move || {
            let mut command = inputs.dir.command(&line);
            Sample::of(|| {
                let output = command.output().unwrap();
                assert_eq!(output.stdout, b"1\n", "{}", String::from_utf8_lossy(&output.stderr));
                digest(output.stdout)
            })
        }
    };
    compare(21, search("--explain"), search("")).finding("ms", |seconds| seconds * 1e3)
}
