//! The `generate` example, on GGUF files.

mod tiny;

use lockgate_tests::gguf::Gguf;
use lockgate_tests::gpt2::text_of;
use lockgate_tests::{Dir, Ran};
use serde_json::{Value, json};

use tiny::{F16, F32, Q4_0, Q6_K, Q8_0, Reference, Tiny, VOCABULARY};

fn generate(file: &[u8], workers: u32, flag: [&str; 2], prompt: &str) -> Ran {
    let (dir, args) = (Dir::new(), shell_words::join([flag[0], flag[1], "m.gguf", prompt]));
    dir.file("m.gguf", file);
    dir.lockgate(&format!("run -w {workers} --allow-map m.gguf --allow-cpu-info @generate {args}"))
}

fn score(file: &Gguf, workers: u32, prompt: &str, text: &str) -> (Vec<u32>, Vec<f64>) {
    let parse = |line: &str| {
        let (token, logarithm) = line.split_once('\t').unwrap();
        (token.parse::<u32>().unwrap(), logarithm.parse::<f64>().unwrap())
    };
    generate(&file.to_bytes(), workers, ["--score", text], prompt).ok().lines().map(parse).unzip()
}

fn spell(tokens: &[u32]) -> String {
    tokens.iter().copied().map(text_of).collect()
}

#[test]
fn each_format_scores_as_the_plain_reference_does_on_any_team() {
    let mut random = fastrand::Rng::with_seed(37);
    let tokens = Vec::from_iter((0..290).map(|_| random.u32(..26)));
    // One token at a time, a quantised model also rounds its states.
    for (format, has_extras, rounding) in [
        (F32, false, 0.0),
        (F16, true, 0.0),
        (Q6_K, true, 0.0),
        (Q8_0, true, 0.015),
        (Q4_0, false, 0.15),
    ] {
        let model = Tiny::new(format, has_extras);
        let mut reference = Reference::new(&model);
        let wanted =
            Vec::from_iter(tokens.windows(2).map(|pair| reference.read(pair[0])[pair[1] as usize]));
        // These prompts take the guest's own loops, the host's products, and several parts of those.
        for (given, workers) in [(1, 1), (3, 2), (20, 7), (100, 3), (259, 2), (280, 1)] {
            let scored = given..given + 10;
            let (prompt, text) = (spell(&tokens[..given]), spell(&tokens[scored.clone()]));
            let (found, logarithms) = score(&model.file, workers, &prompt, &text);
            assert_eq!(found, tokens[scored]);
            let errors = Vec::from_iter(
                logarithms.iter().zip(&wanted[given - 1..]).map(|(a, b)| (a - b).abs()),
            );
            assert!(
                errors.iter().all(|&error| error < 1e-4 + rounding),
                "{format} {given}: {errors:?}"
            );
        }
    }
}

#[test]
fn the_text_is_the_references_and_stops_at_its_end() {
    let (mut model, mut tokens) = (Tiny::new(F32, true), Vec::from_iter(0..12));
    let mut reference = Reference::new(&model);
    for position in 0..31 {
        let scores = reference.read(tokens[position]);
        let best = (0..VOCABULARY).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        tokens.extend(best.filter(|_| position >= 11).map(|best| best as u32));
    }
    let text = |file: &Gguf, workers| {
        generate(&file.to_bytes(), workers, ["--tokens", "20"], &spell(&tokens[..12])).ok()
    };
    for workers in [1, 2, 5] {
        assert_eq!(text(&model.file, workers), spell(&tokens) + "\n");
    }
    let end = (20..32).find(|&at| !tokens[12..at].contains(&tokens[at])).unwrap();
    model.file.set(json!({ "tokenizer.ggml.eos_token_id": tokens[end] }));
    assert_eq!(text(&model.file, 2), spell(&tokens[..end]) + "\n");
}

/// The tiny model with these spellings after its letters. Those in angle brackets are special.
fn with_tokens(more: &[&str], settings: Value) -> (Gguf, Vec<String>) {
    let mut spellings =
        Vec::from_iter((0..VOCABULARY as u32).map(|token| text_of(token).replace(' ', "#")));
    spellings.splice(26..26 + more.len(), more.iter().map(ToString::to_string));
    let kind = |spelling: &String| match spelling.as_bytes() {
        [b'<', b'0', ..] => 6,
        [b'<', ..] => 3,
        _ => 1,
    };
    let mut file = Tiny::new(Q8_0, false).file;
    file.set(json!({
        "tokenizer.ggml.token_type": Vec::from_iter(spellings.iter().map(kind)),
        "tokenizer.ggml.scores": Vec::from_iter((0..VOCABULARY).map(|token| -0.5 - token as f64)),
        "tokenizer.ggml.tokens": spellings,
        "tokenizer.ggml.bos_token_id": 26,
    }));
    file.set(settings);
    (file, spellings)
}

#[test]
fn each_kind_of_tokenizer_cuts_and_merges_in_its_own_way() {
    let cut = |(file, spellings): &(Gguf, Vec<String>), text: &str| {
        let tokens = score(file, 1, "", text).0;
        Vec::from_iter(tokens.iter().map(|&token| &*spellings[token as usize])).join(" ")
    };
    let more = [
        "<s>", "<s>>", "Ġ", "Ċ", "Ã", "©", "Ã©", "1", "11", "111", "bc", "ab", "Ġa", "cab", "'",
        "'s",
    ];
    let merges = ["b c", "a b", "Ġ a", "1 1", "11 1", "Ã ©", "' s"];
    let text = "abc a  ab\ncab's é1111<s>>a<s>";
    for (pre, wanted) in [
        ("smollm", "a bc Ġa Ġ Ġ ab Ċ c ab 's Ġ Ã© 1 1 1 1 <s>> a <s>"),
        ("gpt-2", "a bc Ġa Ġ Ġ ab Ċ c ab 's Ġ Ã© 11 11 <s>> a <s>"),
        ("llama-bpe", "a bc Ġa Ġ Ġ ab Ċ cab 's Ġ Ã© 111 1 <s>> a <s>"),
    ] {
        let model = with_tokens(
            &more,
            json!({ "tokenizer.ggml.pre": pre, "tokenizer.ggml.merges": merges }),
        );
        assert_eq!(cut(&model, text), wanted);
        generate(&model.0.to_bytes(), 2, ["--tokens", "1"], "a Z")
            .ends(1, "no tokens that spell \" Z\"");
    }
    let more = ["<s>", "▁", "bc", "ab", "▁a", "▁abc", "<0xC3>", "<0xA9>"];
    let model = with_tokens(&more, json!({ "tokenizer.ggml.model": "llama" }));
    assert_eq!(cut(&model, "abc ab é<s>a"), "▁abc ▁ ab ▁ <0xC3> <0xA9> <s> ▁a");
}

#[test]
fn each_kind_of_token_is_printed_as_its_text() {
    let mut file = Tiny::new(F32, true).file;
    let first = generate(&file.to_bytes(), 1, ["--tokens", "1"], "abc").ok();
    let made: usize = first.trim_end().strip_prefix("abc ").unwrap().parse().unwrap();
    file.set(json!({
        "tokenizer.ggml.scores": vec![0.0; VOCABULARY],
        "tokenizer.ggml.add_bos_token": false,
        "tokenizer.ggml.add_space_prefix": false,
    }));
    for (model, spelling, kind, text) in [
        ("gpt2", "ĠÃ©ĊÂŃ", 1, " é\n\u{ad}"),
        ("gpt2", "<Ġ>", 3, "<Ġ>"),
        ("gpt2", "<|im_end|>", 3, ""),
        ("llama", "▁é▁", 1, " é "),
        ("llama", "<0x0A>", 6, "\n"),
    ] {
        file.set(json!({ "tokenizer.ggml.model": model }));
        file.settings["tokenizer.ggml.tokens"][made] = spelling.into();
        file.settings["tokenizer.ggml.token_type"][made] = kind.into();
        assert_eq!(
            generate(&file.to_bytes(), 1, ["--tokens", "1"], "abc").ok(),
            format!("abc{text}\n")
        );
    }
}

#[test]
fn what_is_damaged_or_unsupported_is_named_once() {
    let refused = |bytes: &[u8], cause: &str| {
        let ran = generate(bytes, 4, ["--tokens", "3"], "abc");
        assert_eq!(ran.ends(1, cause).stderr.matches("Error").count(), 1, "{}", ran.stderr);
    };
    let good = Tiny::new(Q8_0, false).file;
    for (key, value, cause) in [
        ("general.architecture", json!("qwen2"), "its general.architecture is \"qwen2\""),
        ("llama.expert_count", json!(8), "its llama.expert_count is 8"),
        ("llama.rope.scaling.type", json!("yarn"), "is \"yarn\""),
        ("llama.rope.dimension_count", json!(8), "dimension_count is 8"),
        ("llama.attention.head_count", json!(0), "no usable llama.attention.head_count"),
        ("llama.attention.head_count_kv", json!(4), "cannot share 4"),
        ("llama.block_count", json!(1 << 24), "no tensor blk.2.attn_norm.weight"),
        ("llama.block_count", json!(1), "\"blk.1.attn_k.weight\" has no part"),
        ("llama.feed_forward_length", json!(128), "is [64, 256], but its settings say [64, 128]"),
        ("llama.context_length", json!(5), "room for 5 tokens"),
        ("general.alignment", json!(0), "no usable general.alignment"),
        ("tokenizer.ggml.model", json!("bert"), "its tokenizer is \"bert\""),
        ("tokenizer.ggml.pre", json!("tekken"), "as \"tekken\" does"),
        ("tokenizer.ggml.merges", Value::Null, "no usable tokenizer.ggml.merges"),
        ("tokenizer.ggml.eos_token_id", json!(VOCABULARY), "no usable tokenizer.ggml.eos_token_id"),
    ] {
        let mut file = good.clone();
        file.set(json!({ key: value }));
        refused(&file.to_bytes(), cause);
    }
    let mut file = good.clone();
    file.tensors[0].format = 12;
    refused(&file.to_bytes(), "its token_embd.weight is Q4_K");
    file.tensors[0].format = Q6_K;
    refused(&file.to_bytes(), "no whole number of blocks");
    for (format, name) in
        [(F32, "ffn_up"), (F16, "token_embd"), (Q8_0, "ffn_norm"), (Q4_0, "attn_norm")]
    {
        let mut file = Tiny::new(format, false).file;
        file.tensors.iter_mut().find(|it| it.name.contains(name)).unwrap().bytes[..4].fill(0xff);
        refused(&file.to_bytes(), "weights are damaged");
    }

    let bytes = good.to_bytes();
    let changed = |at: usize, new: &[u8]| [&bytes[..at], new, &bytes[at + new.len()..]].concat();
    refused(b"", "does not start with \"GGUF\"");
    refused(b"version https://git-lfs.github.com/spec/v1\n", "does not start with \"GGUF\"");
    refused(&changed(4, &[1]), "version 1");
    refused(&changed(4, &[0, 0, 0, 3]), "big-endian");
    refused(&changed(24, &[0xff; 8]), "header is damaged");
    refused(&bytes[..1000], "ends within its header");
    refused(&bytes[..bytes.len() - 1], "may have been cut off");
}

#[test]
fn no_damage_to_a_header_makes_the_guest_trap() {
    let mut model = Tiny::new(Q4_0, true).file;
    let bytes = model.to_bytes();
    model.tensors.iter_mut().for_each(|tensor| tensor.bytes.clear());
    let (header, mut random) = (model.to_bytes().len(), fastrand::Rng::with_seed(37));
    for _ in 0..100 {
        // The middle of the header is the vocabulary, where damage matters least.
        let at = if random.bool() { random.usize(..600) } else { header - random.usize(1..1300) };
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << random.u8(..8);
        let ran = generate(&damaged, 2, ["--tokens", "2"], "abc");
        assert!(ran.code == 0 || ran.ends(1, "").stderr.matches("Error").count() == 1, "{at}");
    }
}
