//! A tiny Llama with seeded weights, and the plainest way to run it.

use std::collections::HashMap;

use fastrand::Rng;
use half::f16;
use lockgate_tests::gguf::{Gguf, Tensor};
use serde_json::json;

pub const F32: u32 = 0;
pub const F16: u32 = 1;
pub const Q4_0: u32 = 2;
pub const Q8_0: u32 = 8;
/// Only the widest rows are long enough for it, and the rest are then in F32.
pub const Q6_K: u32 = 14;

const WIDTH: usize = 64;
const INNER: usize = 256;
/// Together the heads are wider than the state, and two workers must both keep the middle history.
const HEADS: usize = 6;
const HISTORIES: usize = 3;
const HEAD: usize = 16;
const LAYERS: usize = 2;
const EPSILON: f64 = 0.01;
const ROTATION_BASE: f64 = 500.0;
/// Its first tokens are the letters. Each later one is a space and its own number.
pub const VOCABULARY: usize = 301;

pub struct Tiny {
    pub file: Gguf,
    /// The numbers that each tensor stands for.
    weights: HashMap<String, Vec<f64>>,
    random: Rng,
}

impl Tiny {
    /// With `has_extras`, it has the two tensors that a model may do without.
    pub fn new(format: u32, has_extras: bool) -> Self {
        let mut tiny =
            Self { file: Gguf::default(), weights: HashMap::new(), random: Rng::with_seed(37) };
        let spell = |token| lockgate_tests::gpt2::text_of(token).replace(' ', "Ġ");
        tiny.file.set(json!({
            "general.architecture": "llama",
            "llama.context_length": 400,
            "llama.embedding_length": WIDTH,
            "llama.feed_forward_length": INNER,
            "llama.block_count": LAYERS,
            "llama.attention.head_count": HEADS,
            "llama.attention.head_count_kv": HISTORIES,
            "llama.attention.key_length": HEAD,
            "llama.attention.layer_norm_rms_epsilon": EPSILON,
            "llama.rope.freq_base": ROTATION_BASE,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "smollm",
            "tokenizer.ggml.tokens": Vec::from_iter((0..VOCABULARY as u32).map(spell)),
            "tokenizer.ggml.token_type": vec![1; VOCABULARY],
            "tokenizer.ggml.merges": [],
            "tokenizer.ggml.eos_token_id": VOCABULARY - 1,
        }));
        tiny.add_matrix("token_embd", format, WIDTH, VOCABULARY);
        tiny.add_gains("output_norm", WIDTH);
        for layer in 0..LAYERS {
            tiny.add_gains(&format!("blk.{layer}.attn_norm"), WIDTH);
            tiny.add_gains(&format!("blk.{layer}.ffn_norm"), WIDTH);
            for (part, width, height) in [
                ("attn_q", WIDTH, HEADS * HEAD),
                ("attn_k", WIDTH, HISTORIES * HEAD),
                ("attn_v", WIDTH, HISTORIES * HEAD),
                ("attn_output", HEADS * HEAD, WIDTH),
                ("ffn_gate", WIDTH, INNER),
                ("ffn_up", WIDTH, INNER),
                ("ffn_down", INNER, WIDTH),
            ] {
                tiny.add_matrix(&format!("blk.{layer}.{part}"), format, width, height);
            }
        }
        if has_extras {
            tiny.add_matrix("output", format, WIDTH, VOCABULARY);
            tiny.add_gains("rope_freqs", HEAD / 2);
        }
        tiny
    }

    fn add(
        &mut self,
        name: &str,
        shape: Vec<usize>,
        format: u32,
        bytes: Vec<u8>,
        numbers: Vec<f32>,
    ) {
        self.file.tensors.push(Tensor { name: format!("{name}.weight"), shape, format, bytes });
        self.weights.insert(name.into(), numbers.into_iter().map(f64::from).collect());
    }

    fn add_gains(&mut self, name: &str, length: usize) {
        let numbers = Vec::from_iter((0..length).map(|_| 0.5 + self.random.f32()));
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        self.add(name, vec![length], F32, bytes, numbers);
    }

    /// Draws each block as it is stored, over the whole range of its whole numbers.
    fn add_matrix(&mut self, name: &str, format: u32, width: usize, height: usize) {
        let format = match format {
            Q6_K if width == 256 => return self.add_q6_matrix(name, height),
            Q6_K => F32,
            format => format,
        };
        let (mut bytes, mut numbers) = (Vec::new(), Vec::new());
        let most = if format == Q4_0 { 7 } else { 127 };
        for _ in 0..width * height / 32 {
            let size = (1.0 + 2.0 * self.random.f32()) / f32::from(most) / (width as f32).sqrt();
            let scale = f16::from_f32(if self.random.bool() { size } else { -size });
            let whole = [(); 32].map(|()| self.random.i8(-most - 1..=most));
            let mut block = whole.map(|it| f32::from(it) * scale.to_f32());
            match format {
                F32 => bytes.extend(block.iter().flat_map(|it| it.to_le_bytes())),
                F16 => {
                    bytes.extend(block.iter().flat_map(|&it| f16::from_f32(it).to_le_bytes()));
                    block = block.map(|it| f16::from_f32(it).to_f32());
                }
                Q8_0 => {
                    bytes.extend(scale.to_le_bytes().into_iter().chain(whole.map(|it| it as u8)))
                }
                _ => {
                    let pair =
                        |at: usize| (whole[at] + 8) as u8 | ((whole[at + 16] + 8) as u8) << 4;
                    bytes.extend(scale.to_le_bytes().into_iter().chain((0..16).map(pair)));
                }
            }
            numbers.extend(block);
        }
        self.add(name, vec![width, height], format, bytes, numbers);
    }

    /// Each row is one block.
    fn add_q6_matrix(&mut self, name: &str, height: usize) {
        let (mut bytes, mut numbers) = (Vec::new(), Vec::new());
        for _ in 0..height {
            let scale = f16::from_f32(self.random.f32() * 1e-4);
            let small_scales = [(); 16].map(|()| self.random.i8(..));
            let (mut low, mut high) = ([0; 128], [0; 64]);
            for at in 0..256 {
                let stored = self.random.u8(..64);
                low[at / 128 * 64 + at % 64] |= (stored & 15) << (at % 128 / 64 * 4);
                high[at / 128 * 32 + at % 32] |= (stored >> 4) << (at % 128 / 32 * 2);
                numbers.push(
                    (f32::from(stored) - 32.0) * f32::from(small_scales[at / 16]) * scale.to_f32(),
                );
            }
            bytes.extend(
                [&low[..], &high, &small_scales.map(|it| it as u8), &scale.to_le_bytes()].concat(),
            );
        }
        self.add(name, vec![256, height], Q6_K, bytes, numbers);
    }
}

/// Runs a model one token at a time, in `f64`.
pub struct Reference<'a> {
    weights: &'a HashMap<String, Vec<f64>>,
    /// For each layer, the keys and values of each position.
    histories: [Vec<[Vec<f64>; 2]>; LAYERS],
}

impl<'a> Reference<'a> {
    pub fn new(model: &'a Tiny) -> Self {
        Self { weights: &model.weights, histories: Default::default() }
    }

    /// The logarithm of the probability of each token that could follow.
    pub fn read(&mut self, token: u32) -> Vec<f64> {
        let mut state = self.weights["token_embd"][token as usize * WIDTH..][..WIDTH].to_vec();
        for layer in 0..LAYERS {
            let name = |part: &str| format!("blk.{layer}.{part}");
            let normal = self.normalize(&name("attn_norm"), &state);
            let [query, key, value] =
                ["attn_q", "attn_k", "attn_v"].map(|it| self.apply(&name(it), &normal));
            let [query, key] = [query, key].map(|it| self.rotate(&it, self.histories[layer].len()));
            self.histories[layer].push([key, value]);
            let mut found = Vec::new();
            for (head, query) in query.chunks(HEAD).enumerate() {
                let (history, start) = (&self.histories[layer], head / (HEADS / HISTORIES) * HEAD);
                let fits =
                    history.iter().map(|[key, _]| dot(query, &key[start..]) / (HEAD as f64).sqrt());
                let weights = Vec::from_iter(log_softmax(fits.collect()).into_iter().map(f64::exp));
                found.extend((start..start + HEAD).map(|at| {
                    history
                        .iter()
                        .zip(&weights)
                        .map(|([_, value], weight)| value[at] * weight)
                        .sum::<f64>()
                }));
            }
            state = sum(&state, &self.apply(&name("attn_output"), &found));

            let normal = self.normalize(&name("ffn_norm"), &state);
            let [gate, up] = ["ffn_gate", "ffn_up"].map(|it| self.apply(&name(it), &normal));
            let wide = Vec::from_iter(
                gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up),
            );
            state = sum(&state, &self.apply(&name("ffn_down"), &wide));
        }
        let matrix = if self.weights.contains_key("output") { "output" } else { "token_embd" };
        log_softmax(self.apply(matrix, &self.normalize("output_norm", &state)))
    }

    fn apply(&self, matrix: &str, input: &[f64]) -> Vec<f64> {
        self.weights[matrix].chunks(input.len()).map(|row| dot(row, input)).collect()
    }

    fn normalize(&self, gains: &str, state: &[f64]) -> Vec<f64> {
        let size = (dot(state, state) / WIDTH as f64 + EPSILON).sqrt();
        state.iter().zip(&self.weights[gains]).map(|(number, gain)| number / size * gain).collect()
    }

    fn rotate(&self, heads: &[f64], position: usize) -> Vec<f64> {
        let turn = |(index, &[x, y]): (usize, &[f64; 2])| {
            let pair = index % (HEAD / 2);
            let slowing = self.weights.get("rope_freqs").map_or(1.0, |factors| factors[pair]);
            let angle =
                position as f64 / ROTATION_BASE.powf(2.0 * pair as f64 / HEAD as f64) / slowing;
            [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()]
        };
        heads.as_chunks().0.iter().enumerate().flat_map(turn).collect()
    }
}

fn dot(these: &[f64], those: &[f64]) -> f64 {
    these.iter().zip(those).map(|(this, that)| this * that).sum()
}

fn sum(these: &[f64], those: &[f64]) -> Vec<f64> {
    these.iter().zip(those).map(|(this, that)| this + that).collect()
}

fn log_softmax(scores: Vec<f64>) -> Vec<f64> {
    let total = scores.iter().map(|score| score.exp()).sum::<f64>().ln();
    scores.iter().map(|score| score - total).collect()
}
