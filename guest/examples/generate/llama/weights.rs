//! A Llama's settings, and one worker's share of its weights.

use std::collections::BTreeSet;
use std::io::Result;
use std::ops::Range;

use serde_json::{Value, json};

use super::formats::{BLOCK, Format};
use super::gguf::{Gguf, Tensor, unfit};
use super::rows::Rows;
use crate::kernels::LINE;
use crate::model::Share;

pub struct Config {
    pub width: usize,
    /// The width inside each layer's perceptron.
    pub inner: usize,
    pub heads: usize,
    pub head_size: usize,
    /// How many heads share one history of keys and values.
    pub group: usize,
    pub layers: usize,
    pub positions: usize,
    pub vocabulary: usize,
    pub epsilon: f32,
    pub rotation_base: f32,
}

impl Config {
    pub fn of(file: &Gguf) -> Result<Self> {
        // The settings that change the arithmetic may be missing, or have the one value that is implemented.
        let require = |key: &str, wanted: Value| match file.settings.get(key) {
            Some(found) if *found != wanted => {
                let found = found.to_string().replace(char::is_control, "?");
                Err(unfit(format!("its {key} is {found:.80}, and only {wanted} is implemented")))
            }
            _ => Ok(()),
        };
        require("general.architecture", json!("llama"))?;
        require("split.count", json!(1))?;
        require("llama.expert_count", json!(0))?;
        require("llama.rope.scaling.type", json!("none"))?;
        require("llama.rope.scaling.factor", json!(1.0))?;
        require("llama.rope.scale_linear", json!(1.0))?;

        let width = file.count("llama.embedding_length", None)?;
        let heads = file.count("llama.attention.head_count", None)?;
        let histories = file.count("llama.attention.head_count_kv", Some(heads))?;
        let head_size = file.count("llama.attention.key_length", Some(width / heads))?;
        require("llama.attention.value_length", json!(head_size))?;
        require("llama.rope.dimension_count", json!(head_size))?;
        if heads % histories != 0 {
            return Err(unfit(format!("its {heads} heads cannot share {histories} sets of keys")));
        }
        if head_size % LINE != 0 || !matches!(head_size.checked_mul(heads), Some(1..=0x100_0000)) {
            return Err(unfit(format!(
                "it has {heads} heads of {head_size}, which must be a small multiple of {LINE}"
            )));
        }
        let positive = |value: &Value| value.as_f64().map(|it| it as f32).filter(|it| *it > 0.0);
        let length = |tokens: &Value| tokens.as_array().map(Vec::len);
        Ok(Self {
            width,
            inner: file.count("llama.feed_forward_length", None)?,
            heads,
            head_size,
            group: heads / histories,
            layers: file.count("llama.block_count", None)?,
            positions: file.count("llama.context_length", None)?,
            vocabulary: file.get("tokenizer.ggml.tokens", None, length)?,
            epsilon: file.get("llama.attention.layer_norm_rms_epsilon", None, positive)?,
            rotation_base: file.get("llama.rope.freq_base", Some(10_000.0), positive)?,
        })
    }
}

pub struct Layer {
    pub before_attention: Vec<f32>,
    /// Its rows are those of this worker's heads.
    pub query: Rows,
    /// Its rows, and those of `value`, are for each history that one of those heads uses.
    pub key: Rows,
    pub value: Rows,
    pub attention_out: Rows,
    pub before_perceptron: Vec<f32>,
    pub gate: Rows,
    pub widen: Rows,
    pub narrow: Rows,
}

pub struct Weights {
    pub tokens: Rows,
    pub layers: Vec<Layer>,
    pub last_norm: Vec<f32>,
    pub scores: Rows,
    /// For each pair of a head's numbers, the angle by which it turns from one position to the next.
    pub angles: Vec<f32>,
}

/// Gives the bytes in a range of the file.
type Fetch<'a> = &'a dyn Fn(Range<u64>) -> Result<&'static [u8]>;

impl Weights {
    pub fn load(file: &Gguf, config: &Config, share: Share, fetch: Fetch<'_>) -> Result<Self> {
        let &Config { width, inner, heads, head_size, group, vocabulary, .. } = config;
        let mut source = Source { file, fetch, unused: file.tensors.keys().cloned().collect() };
        let own = share.of(heads);
        let histories =
            if own.is_empty() { 0..0 } else { own.start / group..own.end.div_ceil(group) };
        let rows_of = |heads: &Range<usize>| heads.start * head_size..heads.end * head_size;
        let (queries, keys) = (heads * head_size, heads / group * head_size);

        let tokens = source.rows("token_embd", [width, vocabulary], share.of(vocabulary))?;
        let layer = |index: usize| {
            let name = |part: &str| format!("blk.{index}.{part}");
            Ok(Layer {
                before_attention: source.vector(&name("attn_norm"), width)?,
                query: source.rows(&name("attn_q"), [width, queries], rows_of(&own))?,
                key: source.rows(&name("attn_k"), [width, keys], rows_of(&histories))?,
                value: source.rows(&name("attn_v"), [width, keys], rows_of(&histories))?,
                attention_out: source.rows(
                    &name("attn_output"),
                    [queries, width],
                    share.of(width),
                )?,
                before_perceptron: source.vector(&name("ffn_norm"), width)?,
                gate: source.rows(&name("ffn_gate"), [width, inner], share.of(inner))?,
                widen: source.rows(&name("ffn_up"), [width, inner], share.of(inner))?,
                narrow: source.rows(&name("ffn_down"), [inner, width], share.of(width))?,
            })
        };
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        let last_norm = source.vector("output_norm", width)?;

        // A small model scores the tokens with the same matrix that embeds them.
        let mut scores = tokens.clone();
        if file.tensors.contains_key("output.weight") {
            scores = source.rows("output", [width, vocabulary], share.of(vocabulary))?;
        }
        // Llama 3.1 and later turn some pairs more slowly, to reach more positions.
        let mut slowing = vec![1.0; head_size / 2];
        if file.tensors.contains_key("rope_freqs.weight") {
            slowing = source.vector("rope_freqs", head_size / 2)?;
        }
        let angle = |(pair, slowing): (usize, &f32)| {
            config.rotation_base.powf(-2.0 * pair as f32 / head_size as f32) / slowing
        };
        let angles = slowing.iter().enumerate().map(angle).collect();
        match source.unused.first() {
            Some(name) => Err(unfit(format!("its tensor {name:?} has no part in a plain Llama"))),
            None => Ok(Self { tokens, layers, last_norm, scores, angles }),
        }
    }
}

struct Source<'a> {
    file: &'a Gguf,
    fetch: Fetch<'a>,
    /// To pass over a tensor, such as a bias, would give wrong text with no error.
    unused: BTreeSet<String>,
}

impl Source<'_> {
    fn rows(&mut self, name: &str, shape: [usize; 2], which: Range<usize>) -> Result<Rows> {
        if !shape[0].is_multiple_of(BLOCK) {
            return Err(unfit(format!("the rows of its {name} are no multiple of {BLOCK} long")));
        }
        self.part(name, shape, which)
    }

    fn vector(&mut self, name: &str, length: usize) -> Result<Vec<f32>> {
        let row = self.part(name, [length, 1], 0..1)?;
        let mut numbers = vec![0.0; length];
        row.format.widen(row.bytes, &mut numbers);
        Ok(numbers)
    }

    fn part(
        &mut self,
        name: &str,
        [width, height]: [usize; 2],
        which: Range<usize>,
    ) -> Result<Rows> {
        let name = format!("{name}.weight");
        let Some(Tensor { shape, format, start }) = self.file.tensors.get(&name) else {
            return Err(unfit(format!("it has no tensor {name}")));
        };
        let wanted = [width as u64, height as u64, 1, 1];
        if (0..wanted.len()).any(|axis| *shape.get(axis).unwrap_or(&1) != wanted[axis]) {
            return Err(unfit(format!(
                "its {name} is {shape:?}, but its settings say [{width}, {height}]"
            )));
        }
        let format = Format::numbered(*format).map_err(|found| {
            unfit(format!(
                "its {name} is {found}, and only F32, F16, Q8_0, Q6_K and Q4_0 are implemented"
            ))
        })?;
        let Some(row_size) = format.size_of(width) else {
            return Err(unfit(format!("the rows of its {name} are no whole number of blocks")));
        };
        let offset = |row: usize| start.saturating_add(row as u64 * row_size as u64);
        if offset(height) > self.file.size {
            return Err(unfit(format!(
                "its {name} ends past the end of the file, which may have been cut off"
            )));
        }
        self.unused.remove(&name);
        let bytes = (self.fetch)(offset(which.start)..offset(which.end))?;
        Ok(Rows { format, which, width, height, bytes })
    }
}
