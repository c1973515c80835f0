//! A Hugging Face GPT-2's settings, and one worker's share of its weights.

use std::io::{self, Result};
use std::ops::Range;

use safetensors::Dtype;
use serde_json::Value;

use super::super::Weight;
use super::super::header::Tensor;
use super::super::kernels::LINE;
use super::super::model::Share;

pub struct Config {
    pub width: usize,
    /// The width inside each layer's perceptron.
    pub inner: usize,
    pub heads: usize,
    pub layers: usize,
    pub positions: usize,
    pub vocabulary: usize,
    pub epsilon: f32,
    pub end_of_text: u32,
}

/// The settings that change the arithmetic, each with the one value that is implemented.
const FIXED: [(&str, &str); 5] = [
    ("model_type", r#""gpt2""#),
    ("activation_function", r#""gelu_new""#),
    ("scale_attn_weights", "true"),
    ("scale_attn_by_inverse_layer_idx", "false"),
    ("tie_word_embeddings", "true"),
];

impl Config {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(json).map_err(unfit)?;
        for (key, wanted) in FIXED {
            if let Some(found) = json.get(key).map(Value::to_string).filter(|it| it != wanted) {
                return Err(unfit(format!(
                    "its {key} is {found}, and only {wanted} is implemented"
                )));
            }
        }
        let number = |key: &str| match json[key].as_u64() {
            Some(number @ 1..0x100_0000) => Ok(number as usize),
            _ => Err(unfit(format!("it has no usable {key}"))),
        };
        let (width, heads) = (number("n_embd")?, number("n_head")?);
        let inner = if json["n_inner"].is_null() { 4 * width } else { number("n_inner")? };
        if width % (heads * LINE) != 0 || inner % LINE != 0 {
            return Err(unfit(format!("its heads and layers must be multiples of {LINE} wide")));
        }
        Ok(Self {
            width,
            inner,
            heads,
            layers: number("n_layer")?,
            positions: number("n_positions")?,
            vocabulary: number("vocab_size")?,
            epsilon: json["layer_norm_epsilon"].as_f64().unwrap_or(1e-5) as f32,
            end_of_text: number("eos_token_id")? as u32,
        })
    }
}

/// Some consecutive rows of a matrix.
pub struct Rows<'a> {
    pub which: Range<usize>,
    pub width: usize,
    pub weights: &'a [Weight],
}

/// A worker's rows of a matrix, and the whole of its bias.
pub struct Linear<'a> {
    pub rows: Rows<'a>,
    pub bias: &'a [Weight],
}

pub struct Norm<'a> {
    pub gain: &'a [Weight],
    pub bias: &'a [Weight],
}

pub struct Layer<'a> {
    pub before_attention: Norm<'a>,
    pub query_key_value: Linear<'a>,
    /// Its rows are those of this worker's heads.
    pub attention_out: Linear<'a>,
    pub before_perceptron: Norm<'a>,
    pub widen: Linear<'a>,
    pub narrow: Linear<'a>,
}

pub struct Weights<'a> {
    pub tokens: Rows<'a>,
    pub positions: Rows<'a>,
    pub layers: Vec<Layer<'a>>,
    pub last_norm: Norm<'a>,
}

/// Where one worker gets its weights.
pub struct Source<'s, F> {
    pub tensors: &'s [Tensor],
    /// Gives the numbers in a range of the file.
    pub fetch: F,
    pub share: Share,
}

impl<'a, F: Fn(Range<u64>) -> Result<&'a [Weight]>> Source<'_, F> {
    pub fn load(&self, config: &Config) -> Result<Weights<'a>> {
        let &Config { width, inner, heads, .. } = config;
        let layer = |index: usize| {
            let name = |part: &str| format!("h.{index}.{part}");
            let linear = |part: &str, rows: Rows<'a>| {
                let bias = self.vector(&name(&format!("{part}.bias")), rows.width)?;
                Result::Ok(Linear { rows, bias })
            };
            let split = |part: &str, height: usize, width: usize, unit: usize| {
                linear(part, self.rows(&name(&format!("{part}.weight")), height, width, unit)?)
            };
            Ok(Layer {
                before_attention: self.norm(&name("ln_1"), width)?,
                query_key_value: split("attn.c_attn", width, 3 * width, 1)?,
                attention_out: split("attn.c_proj", width, width, width / heads)?,
                before_perceptron: self.norm(&name("ln_2"), width)?,
                widen: split("mlp.c_fc", width, inner, 1)?,
                narrow: split("mlp.c_proj", inner, width, 1)?,
            })
        };
        Ok(Weights {
            tokens: self.rows("wte.weight", config.vocabulary, width, 1)?,
            positions: self.rows("wpe.weight", config.positions, width, 1)?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            last_norm: self.norm("ln_f", width)?,
        })
    }

    /// This worker's share of a matrix, in whole runs of `unit` rows.
    fn rows(&self, name: &str, height: usize, width: usize, unit: usize) -> Result<Rows<'a>> {
        let runs = self.share.of(height / unit);
        let which = runs.start * unit..runs.end * unit;
        let start = self.locate(name, height as u64 * width as u64)?;
        let offset = |row: usize| start + row as u64 * size_of::<f32>() as u64 * width as u64;
        let weights = (self.fetch)(offset(which.start)..offset(which.end))?;
        Ok(Rows { which, width, weights })
    }

    fn norm(&self, name: &str, width: usize) -> Result<Norm<'a>> {
        let gain = self.vector(&format!("{name}.weight"), width)?;
        Ok(Norm { gain, bias: self.vector(&format!("{name}.bias"), width)? })
    }

    fn vector(&self, name: &str, length: usize) -> Result<&'a [Weight]> {
        let start = self.locate(name, length as u64)?;
        (self.fetch)(start..start + (length * size_of::<f32>()) as u64)
    }

    /// Where a tensor of `count` numbers starts in the file.
    fn locate(&self, name: &str, count: u64) -> Result<u64> {
        let is_it = |it: &&Tensor| it.name.trim_start_matches("transformer.") == name;
        let Some(Tensor { dtype, bytes, .. }) = self.tensors.iter().find(is_it) else {
            return Err(unfit(format!("it has no tensor {name}")));
        };
        if *dtype != Dtype::F32 {
            return Err(unfit(format!("its {name} is {dtype}, and only F32 is implemented")));
        }
        if bytes.end - bytes.start != count * size_of::<f32>() as u64 {
            return Err(unfit(format!("its {name} is not of the size that config.json says")));
        }
        Ok(bytes.start)
    }
}

fn unfit(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("this is no GPT-2 that can be run: {cause}"),
    )
}
