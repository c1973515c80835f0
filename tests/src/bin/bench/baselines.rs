//! What `make baselines` has fetched, and SmolLM2 as GGUF files.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use half::bf16;
use lockgate_tests::gguf::{Gguf, Tensor};
use lockgate_tests::target_dir;
use safetensors::SafeTensors;
use serde_json::{Value, json};

pub fn path(name: &str) -> PathBuf {
    let folder = env::var_os("LOCKGATE_BASELINES");
    folder.map_or_else(|| target_dir().join("baselines"), Into::into).join(name)
}

/// The last thing that `make baselines` makes is there.
pub fn are_fetched() -> bool {
    path("llama").exists()
}

/// The model in `f32`, `f16`, `q8_0` or `q4_0`. It is converted once, and llama.cpp does the quantising.
pub fn model(format: &str) -> PathBuf {
    let file = path(&format!("smol-{format}.gguf"));
    let unfinished = file.with_extension("part");
    if !file.exists() {
        if format == "f32" {
            fs::write(&unfinished, convert().to_bytes()).unwrap();
        } else {
            let mut llama = Command::new(path("llama"));
            llama.args(["--quantize", format]).args([&model("f32"), &unfinished]);
            assert!(llama.status().unwrap().success());
        }
        // Or the kernel would write it back in the middle of a measurement.
        fs::File::open(&unfinished).unwrap().sync_all().unwrap();
        fs::rename(unfinished, &file).unwrap();
    }
    file
}

fn convert() -> Gguf {
    let read = |name: &str| fs::read(path("smol").join(name)).unwrap();
    let [config, tokenizer] = ["config.json", "tokenizer.json"]
        .map(|name| serde_json::from_slice::<Value>(&read(name)).unwrap());
    let number = |value: &Value| value.as_u64().unwrap() as usize;

    let mut tokens = vec![""; number(&config["vocab_size"])];
    for (spelling, token) in tokenizer["model"]["vocab"].as_object().unwrap() {
        tokens[number(token)] = spelling;
    }
    let (normal, control) = (1, 3);
    let mut types = vec![normal; tokens.len()];
    for added in tokenizer["added_tokens"].as_array().unwrap() {
        types[number(&added["id"])] = control;
    }
    let mut gguf = Gguf::default();
    gguf.set(json!({
        "general.architecture": "llama",
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": config["rope_theta"].as_f64(),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
    }));

    let head = number(&config["hidden_size"]) / number(&config["num_attention_heads"]);
    for (name, tensor) in SafeTensors::deserialize(&read("model.safetensors")).unwrap().iter() {
        let shape = Vec::from_iter(tensor.shape().iter().rev().copied());
        let rows = Vec::from_iter(tensor.data().chunks(shape[0] * size_of::<bf16>()));
        // Hugging Face rotates a head's first half against its second, and GGUF rotates neighbours.
        let is_rotated = name.contains("q_proj") || name.contains("k_proj");
        let source = |row: usize| {
            if is_rotated { row - row % head + row % head / 2 + row % 2 * head / 2 } else { row }
        };
        let halves = (0..rows.len()).flat_map(|row| rows[source(row)].as_chunks().0);
        let bytes = halves.flat_map(|&it| bf16::from_le_bytes(it).to_f32().to_le_bytes()).collect();
        let name = NAMES.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
        gguf.tensors.push(Tensor { name, shape, format: 0, bytes });
    }
    gguf.tensors.sort_by(|a, b| a.name.cmp(&b.name));
    gguf
}

/// Parts of tensors' names, at Hugging Face and in GGUF.
const NAMES: [(&str, &str); 9] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("o_proj", "output"),
    ("_proj", ""),
    ("self_attn.", "attn_"),
    ("mlp.", "ffn_"),
];
