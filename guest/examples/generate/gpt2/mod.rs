//! GPT-2, with every matrix split by rows among a team. It knows nothing of Lockgate.
//!
//! Each worker multiplies by its own rows, and the team adds up the partial products. So a worker
//! touches only its share of the weights, and keeps the history only of its own attention heads.

mod weights;

use std::io::Result;

use super::kernels::{self, Blocks};
use super::model::{History, Host, MANY_TOKENS, Model, Scores, add};
pub use weights::{Config, Source};
use weights::{Linear, Norm, Rows, Weights};

pub struct Gpt2<'a, H> {
    config: Config,
    weights: Weights<'a>,
    host: &'a H,
    blocks: Blocks,
    /// By layer and head.
    histories: Vec<Vec<History>>,
    position: usize,
}

impl<H: Host> Model for Gpt2<'_, H> {
    fn read(&mut self, tokens: &[u32]) -> Result<Scores> {
        let Config { width, vocabulary, .. } = self.config;
        let mut histories = std::mem::take(&mut self.histories);
        let mut state = self.embed(tokens)?;
        for (layer, histories) in self.weights.layers.iter().zip(&mut histories) {
            let normal = self.normalize(&state, &layer.before_attention);
            let inputs = own_columns(&normal, width, &layer.query_key_value.rows);
            let projected = self.apply(&layer.query_key_value, &inputs, tokens.len())?;
            let attended = self.attend(&layer.attention_out.rows, histories, &projected);
            add(&mut state, self.apply(&layer.attention_out, &attended, tokens.len())?);

            let normal = self.normalize(&state, &layer.before_perceptron);
            let inputs = own_columns(&normal, width, &layer.widen.rows);
            let wide = self.apply(&layer.widen, &inputs, tokens.len())?;
            let mut inputs = own_columns(&wide, self.config.inner, &layer.narrow.rows);
            inputs.iter_mut().for_each(|number| *number = gelu(*number));
            add(&mut state, self.apply(&layer.narrow, &inputs, tokens.len())?);
        }
        self.histories = histories;
        self.position += tokens.len();
        let last = self.normalize(&state[state.len() - width..], &self.weights.last_norm);
        let Rows { which, weights, .. } = &self.weights.tokens;
        Ok(Scores { own: kernels::dot_rows(&last, weights), tokens: which.clone(), vocabulary })
    }
}

impl<'a, H: Host> Gpt2<'a, H> {
    pub fn new(config: Config, weights: Weights<'a>, host: &'a H, blocks: Blocks) -> Self {
        let histories = vec![vec![History::default(); config.heads]; config.layers];
        Self { config, weights, host, blocks, histories, position: 0 }
    }

    fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let width = self.config.width;
        let mut state = vec![0.0; tokens.len() * width];
        for ((sums, &token), position) in state.chunks_mut(width).zip(tokens).zip(self.position..) {
            let tables =
                [(&self.weights.tokens, token as usize), (&self.weights.positions, position)];
            for (table, row) in tables.into_iter().filter(|(table, row)| table.which.contains(row))
            {
                let row = &table.weights[(row - table.which.start) * width..][..width];
                add(sums, row.iter().map(|weight| weight.get()));
            }
        }
        self.host.sum(&mut state)?;
        Ok(state)
    }

    /// `inputs` has only the columns that meet this worker's rows.
    fn apply(&self, linear: &Linear<'_>, inputs: &[f32], tokens: usize) -> Result<Vec<f32>> {
        let Rows { width, weights, .. } = linear.rows;
        let mut sums = vec![0.0; tokens * width];
        if tokens < MANY_TOKENS {
            kernels::add_product(&mut sums, inputs, weights, width, self.blocks);
        } else {
            self.host.add_product(&mut sums, inputs, weights, width)?;
        }
        self.host.sum(&mut sums)?;
        for row in sums.chunks_mut(width) {
            add(row, linear.bias.iter().map(|bias| bias.get()));
        }
        Ok(sums)
    }

    /// What this worker's heads find, for each token.
    fn attend(&self, own: &Rows<'_>, histories: &mut [History], projected: &[f32]) -> Vec<f32> {
        let (width, size) = (self.config.width, self.config.width / self.config.heads);
        let mut found = Vec::new();
        for token in projected.chunks(3 * width) {
            for start in own.which.clone().step_by(size) {
                let [query, key, value] =
                    [0, 1, 2].map(|part| &token[part * width + start..][..size]);
                let History { keys, values } = &mut histories[start / size];
                keys.extend(key);
                values.extend(value);
                let end = found.len();
                found.resize(end + size, 0.0);
                kernels::attend(query, keys, values, &mut found[end..]);
            }
        }
        found
    }

    fn normalize(&self, state: &[f32], norm: &Norm<'_>) -> Vec<f32> {
        let mut normal = Vec::with_capacity(state.len());
        for row in state.chunks(self.config.width) {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            let variance = row.iter().map(|it| (it - mean).powi(2)).sum::<f32>() / row.len() as f32;
            let scale = 1.0 / (variance + self.config.epsilon).sqrt();
            let numbers = row.iter().zip(norm.gain).zip(norm.bias);
            normal.extend(
                numbers.map(|((it, gain), bias)| (it - mean) * scale * gain.get() + bias.get()),
            );
        }
        normal
    }
}

fn own_columns(numbers: &[f32], width: usize, rows: &Rows<'_>) -> Vec<f32> {
    numbers.chunks(width).map(|row| &row[rows.which.clone()]).collect::<Vec<_>>().concat()
}

/// GPT-2's `x / 2 * (1 + tanh(u))`, in a form that takes one `exp`.
fn gelu(x: f32) -> f32 {
    let u = std::f32::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x);
    x / (1.0 + kernels::exp(-2.0 * u))
}
