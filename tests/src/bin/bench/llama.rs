//! The `generate` example on two workers, against llama.cpp on two threads, both as whole processes.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use lockgate_tests::{guest_path, processes};

use crate::baselines;
use crate::command::{built, stdout_of};
use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, digest};

const PROMPT: &str = "The history of the city begins with a small fishing village on the";
/// Timed from the first to the last, so that neither side's start counts.
const TOKENS: usize = 65;
const LONG_PROMPT_TOKENS: usize = 256;
const ROUNDS: usize = 11;
/// The text whose tokens both sides score.
const PASSAGE: &str = include_str!("passage.txt");

#[derive(Clone, Copy)]
enum Side {
    Lockgate,
    Llama,
}

const SIDES: [Side; 2] = [Side::Lockgate, Side::Llama];

/// What a run printed, and the seconds from its start until it had printed each part.
struct Timeline {
    text: Vec<u8>,
    prompt: f64,
    first_token: f64,
    last_token: f64,
}

impl Side {
    fn command(self, inputs: &Inputs, format: &str, flag: [&str; 2], prompt: &str) -> Command {
        let model = baselines::model(format);
        let mut command = inputs.dir.program(match self {
            Self::Lockgate => built("lockgate"),
            Self::Llama => baselines::path("llama"),
        });
        if let Self::Lockgate = self {
            command.args(["run", "-w2", "--timeout=10m", "--allow-cpu-info", "--allow-map"]);
            command.args([&model, &guest_path("generate")]);
        }
        command.args(flag).arg(model).arg(prompt).stdout(Stdio::piped());
        command
    }

    fn generate(self, inputs: &Inputs, format: &str, prompt: &str, tokens: usize) -> Timeline {
        let mut command = self.command(inputs, format, ["--tokens", &tokens.to_string()], prompt);
        let started = Instant::now();
        let mut child = command.spawn().unwrap();
        let (mut pipe, mut chunk) = (child.stdout.take().unwrap(), [0; 4096]);
        let (mut text, mut arrivals) = (Vec::new(), Vec::new());
        while let count @ 1.. = pipe.read(&mut chunk).unwrap() {
            text.extend(&chunk[..count]);
            arrivals.push((text.len(), started.elapsed().as_secs_f64()));
        }
        assert!(child.wait().unwrap().success());
        let [prompt, first_token, last_token] = [prompt.len(), prompt.len() + 1, text.len()]
            .map(|length| arrivals.iter().find(|(so_far, _)| *so_far >= length).unwrap().1);
        Timeline { text, prompt, first_token, last_token }
    }

    /// Each token of `text`, with the logarithm of the probability that the model gives it.
    fn score(self, inputs: &Inputs, format: &str, prompt: &str, text: &str) -> Vec<(u32, f64)> {
        let parse = |line: &str| {
            let (token, logarithm) = line.split_once('\t').unwrap();
            (token.parse().unwrap(), logarithm.parse().unwrap())
        };
        stdout_of(self.command(inputs, format, ["--score", text], prompt))
            .lines()
            .map(parse)
            .collect()
    }
}

/// In F32 the two texts must be the same. Otherwise they may part ways, as each side rounds differently.
pub fn decode_vs_llama(inputs: &Inputs, format: &str) -> Finding {
    let [ours, theirs] = SIDES.map(|side| {
        let longer = side.generate(inputs, format, PROMPT, TOKENS + 1).text;
        move || {
            let Timeline { text, first_token, last_token, .. } =
                side.generate(inputs, format, PROMPT, TOKENS);
            assert!(text.len() < longer.len(), "the text has ended before its last token");
            let checksum = if format == "f32" { digest(text) } else { 0 };
            Sample { seconds: last_token - first_token, checksum }
        }
    });
    compare(ROUNDS, ours, theirs)
        .finding("tokens a second", |seconds| (TOKENS - 1) as f64 / seconds)
}

/// From the moment at which a side has loaded the model and printed the prompt.
pub fn prompt_vs_llama(inputs: &Inputs) -> Finding {
    let rest = " word".repeat(LONG_PROMPT_TOKENS - 1);
    assert_eq!(Side::Llama.score(inputs, "q8_0", "A", &rest).len(), LONG_PROMPT_TOKENS - 1);
    let prompt = &format!("A{rest}");
    let [ours, theirs] = SIDES.map(|side| {
        move || {
            let run = side.generate(inputs, "q8_0", prompt, 1);
            Sample { seconds: run.first_token - run.prompt, checksum: digest(run.text) }
        }
    });
    compare(ROUNDS, ours, theirs)
        .finding("tokens a second", |seconds| LONG_PROMPT_TOKENS as f64 / seconds)
}

/// From the start of the process.
pub fn first_token_vs_llama(inputs: &Inputs) -> Finding {
    let [ours, theirs] = SIDES.map(|side| {
        move || {
            let run = side.generate(inputs, "q8_0", PROMPT, 1);
            Sample { seconds: run.first_token, checksum: digest(run.text) }
        }
    });
    compare(ROUNDS, ours, theirs).finding("ms", |seconds| seconds * 1e3)
}

/// The peak resident size, which includes the mapped model. It is read while the process runs, since
/// what `wait4` reports would include the benchmark's own.
pub fn memory_vs_llama(inputs: &Inputs) -> Finding {
    let [ours, theirs] = SIDES.map(|side| {
        let mut text = side.generate(inputs, "q8_0", PROMPT, TOKENS).text;
        let longer = (2 * TOKENS).to_string();
        let mut child =
            side.command(inputs, "q8_0", ["--tokens", &longer], PROMPT).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut text).unwrap();
        let peak = processes::kilobytes(&format!("/proc/{}/status", child.id()), "VmHWM");
        assert!(child.wait_with_output().unwrap().status.success());
        peak as f64 / 1024.0
    });
    Finding { ratio: theirs / ours, detail: format!("{ours:.0} against {theirs:.0} MiB") }
}

/// How far each side's log-probabilities of a passage's tokens are from its own in F32, as a root mean
/// square. The tokens are read one at a time, as they are while text is made.
pub fn error_vs_llama(inputs: &Inputs, format: &str) -> Finding {
    let distance = |these: &[(u32, f64)], those: &[(u32, f64)]| {
        assert!(these.iter().map(|it| it.0).eq(those.iter().map(|it| it.0)), "the tokens differ");
        let squares = these.iter().zip(those).map(|(this, that)| (this.1 - that.1).powi(2));
        (squares.sum::<f64>() / these.len() as f64).sqrt()
    };
    let [exact, rounded] =
        ["f32", format].map(|format| SIDES.map(|side| side.score(inputs, format, PROMPT, PASSAGE)));
    let [ours, theirs] = [0, 1].map(|side| distance(&exact[side], &rounded[side]));
    let (apart, tokens) = (distance(&exact[0], &exact[1]), exact[0].len());
    let detail = format!(
        "{ours:.4} against {theirs:.4} over {tokens} tokens; in F32 they are {apart:.4} apart"
    );
    Finding { ratio: theirs / ours, detail }
}
