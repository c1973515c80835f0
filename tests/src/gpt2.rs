//! A GPT-2 with seeded weights, laid out as Hugging Face publishes one, for work that needs no download.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Map, json};

/// Its first tokens are the letters. Each later one is a space and its own number.
const LETTERS: u32 = 26;

pub struct Shape {
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
    pub positions: usize,
    pub vocabulary: usize,
}

pub const DISTILGPT2: Shape =
    Shape { width: 768, heads: 12, layers: 6, positions: 1024, vocabulary: 50257 };

pub fn text_of(token: u32) -> String {
    if token < LETTERS { char::from(b'a' + token as u8).into() } else { format!(" {token}") }
}

impl Shape {
    pub fn write(&self, folder: &Path) {
        let &Self { width, heads, layers, positions, vocabulary } = self;
        fs::create_dir_all(folder).unwrap();
        // Its end-of-text token is one that it can never make.
        let config = json!({
            "model_type": "gpt2", "n_embd": width, "n_head": heads, "n_layer": layers,
            "n_positions": positions, "vocab_size": vocabulary, "eos_token_id": vocabulary,
        });
        fs::write(folder.join("config.json"), config.to_string()).unwrap();

        let entry = |token: u32| (text_of(token).replace(' ', "Ġ"), token.into());
        let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
        let vocab = Map::from_iter((0..vocabulary as u32).map(entry));
        let tokenizer = json!({
            "version": "1.0", "added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes,
            "model": { "type": "BPE", "vocab": vocab, "merges": [] },
        });
        fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
        self.write_weights(&folder.join("model.safetensors"));
    }

    /// Each tensor's name, shape and mean.
    fn tensors(&self) -> Vec<(String, Vec<usize>, f32)> {
        let width = self.width;
        let mut tensors = vec![
            ("wte.weight".into(), vec![self.vocabulary, width], 0.0),
            ("wpe.weight".into(), vec![self.positions, width], 0.0),
        ];
        let mut add = |name: String, shape: &[usize]| {
            let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
            tensors.push((format!("{name}.weight"), shape.into(), mean));
            tensors.push((format!("{name}.bias"), vec![shape[shape.len() - 1]], 0.0));
        };
        add("ln_f".into(), &[width]);
        for layer in 0..self.layers {
            for (part, shape) in [
                ("ln_1", &[width][..]),
                ("attn.c_attn", &[width, 3 * width]),
                ("attn.c_proj", &[width, width]),
                ("ln_2", &[width]),
                ("mlp.c_fc", &[width, 4 * width]),
                ("mlp.c_proj", &[4 * width, width]),
            ] {
                add(format!("h.{layer}.{part}"), shape);
            }
        }
        tensors
    }

    fn write_weights(&self, path: &Path) {
        let (tensors, mut header, mut end) = (self.tensors(), Map::new(), 0);
        for (name, shape, _) in &tensors {
            let start = end;
            end += 4 * shape.iter().product::<usize>();
            let entry = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, end] });
            header.insert(name.clone(), entry);
        }
        let mut header = serde_json::to_vec(&header).unwrap();
        // As in the published files, the weights are not aligned.
        header.resize(header.len().next_multiple_of(4) + 1, b' ');

        let mut file = BufWriter::new(File::create(path).unwrap());
        file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat()).unwrap();
        let (mut random, spread) = (fastrand::Rng::with_seed(2), 6.0 / (self.width as f32).sqrt());
        for (_, shape, mean) in tensors {
            for _ in 0..shape.iter().product() {
                file.write_all(&(mean + (random.f32() - 0.5) * spread).to_le_bytes()).unwrap();
            }
        }
        file.into_inner().unwrap().sync_all().unwrap();
    }
}
