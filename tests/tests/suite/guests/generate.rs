//! The `generate` example.

use std::fs;
use std::process::Command;

use lockgate_tests::gpt2::Shape;
use lockgate_tests::{Dir, available, installed, target_dir};

/// Prompts, and what Hugging Face's transformers 5.17 on PyTorch 2.13 adds to them in so many greedy
/// tokens.
const REFERENCE: [(&str, u32, &str); 5] = [
    (
        "The history of the city begins with a small fishing village on the",
        24,
        " outskirts of the city. The village is a small fishing village that is located in the middle of the city. The village",
    ),
    ("Zoë's café — naïve  résumés,\tand 12,345 they'll\n", 2, "\n\n"),
    ("日本語のテキストを", 11, "持つけている。"),
    ("", 8, " The U.S. Department of Justice"),
    ("One<|endoftext|>Two", 6, "-year-old girl was"),
];

#[test]
fn distilgpt2_gives_the_tokens_of_the_reference() {
    let folder = target_dir().join("models/distilgpt2");
    let files = ["config.json", "tokenizer.json", "model.safetensors"];
    let is_here = || files.iter().all(|file| folder.join(file).exists());
    if !is_here() && installed(&["hf"]) {
        let mut download = Command::new("hf");
        download.args(["download", "distilbert/distilgpt2"]).args(files).arg("--local-dir");
        eprintln!("{:?}", download.arg(&folder).output());
    }
    if !available("the model distilbert/distilgpt2", is_here()) {
        return;
    }
    let dir = Dir::new();
    dir.link("model", folder);
    for ((prompt, tokens, continuation), workers) in REFERENCE.into_iter().zip([2, 1, 3, 5, 2]) {
        let grants = "--allow-map model --allow-cpu-info";
        let prompt_word = shell_words::quote(prompt);
        let line =
            format!("run -w {workers} {grants} @generate --tokens {tokens} model {prompt_word}");
        assert_eq!(dir.lockgate(&line).ok(), format!("{prompt}{continuation}\n"));
    }
}

/// A folder with a small model called `m`.
pub fn with_small_model() -> Dir {
    let dir = Dir::new();
    Shape { width: 96, heads: 3, layers: 2, positions: 200, vocabulary: 301 }.write(&dir.path("m"));
    dir
}

#[test]
fn the_text_is_the_same_for_any_team_and_any_grant() {
    let dir = with_small_model();
    let prompt = "abcdefghijklmnopqrstuvwxyz".repeat(5);
    let run = |flags: &str| dir.lockgate(&format!("run {flags} @generate --tokens 20 m {prompt}"));
    let alone = run("--allow-map m --allow-cpu-info").ok();
    let made = Vec::from_iter(alone.strip_prefix(&prompt).unwrap().split_whitespace());
    assert!(made.iter().collect::<std::collections::BTreeSet<_>>().len() > 5, "{alone}");
    for flags in ["-w 2 --allow-read m", "-w 3 --allow-map m", "-w 7 --allow-map m"] {
        assert_eq!(run(flags).ok(), alone, "{flags}");
    }
    assert_eq!(run("--node 0/2 --allow-map m").ends(1, "unsupported").text(), "");
}

#[test]
fn generation_stops_at_the_end_of_the_text_or_when_nobody_reads() {
    let dir = with_small_model();
    let line = "run -w 2 --allow-map m --allow-cpu-info @generate --tokens 9 m abc";
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = dir.command(line).stdout(writer).output().unwrap();
    assert!(unread.status.success() && unread.stderr.is_empty(), "{unread:?}");

    let whole = dir.lockgate(line).ok();
    let last = whole.split_whitespace().last().unwrap();
    let config = dir.read("m/config.json");
    dir.file(
        "m/config.json",
        config.replace(r#""eos_token_id":301"#, &format!(r#""eos_token_id":{last}"#)),
    );
    let (before, _) = whole.split_once(&format!(" {last}")).unwrap();
    assert_eq!(dir.lockgate(line).ok(), format!("{before}\n"));
}

#[test]
fn what_cannot_be_run_is_named() {
    let dir = with_small_model();
    let refused = |args: &str, cause: &str| {
        let ran = dir.lockgate(&format!("run -w 2 --allow-map . @generate {args}"));
        assert_eq!(ran.ends(1, cause).text(), "");
        assert_eq!(ran.stderr.matches("Error").count(), 1, "{}", ran.stderr);
    };
    refused("m", "usage: generate");
    refused("--tokens 199 m ab", "room for 200 tokens");
    refused("nowhere a", "nowhere/config.json");
    let config = dir.read("m/config.json");
    for (from, to, cause) in [
        (r#""gpt2""#, r#""llama""#, "its model_type is \"llama\""),
        (r#""n_layer":2"#, r#""n_layer":3"#, "no tensor h.2.ln_1.weight"),
        (r#""n_embd":96"#, r#""n_embd":48"#, "not of the size that config.json says"),
        (r#""n_head":3"#, r#""n_head":0"#, "no usable n_head"),
    ] {
        dir.file("m/config.json", config.replace(from, to));
        refused("m a", cause);
    }
    dir.file("m/config.json", config).file("m/tokenizer.json", "{}");
    refused("m a", "tokenizer.json: ");
    fs::File::options()
        .write(true)
        .open(dir.path("m/model.safetensors"))
        .unwrap()
        .set_len(9999)
        .unwrap();
    refused("m a", "cut off");
}
