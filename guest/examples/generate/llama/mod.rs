//! The Llama architecture, from a GGUF file, with every matrix split by rows among a team.
//!
//! A row gives one number of a product, so each worker computes some of the numbers and the team joins
//! them. A worker keeps the history only of its own attention heads.

mod attention;
#[cfg(target_feature = "simd128")]
mod dots;
mod formats;
mod gguf;
mod rows;
pub mod vocabulary;
mod weights;

use std::io::Result;

use lockgate_guest::collective::Group;

use crate::kernels::{self, Blocks};
use crate::model::{History, Host, Model, Scores, Share, add};
use attention::Rotations;
pub use gguf::Gguf;
use rows::Rows;
use weights::Layer;
pub use weights::{Config, Weights};

/// A longer prompt is read in parts of so many tokens, to bound the memory that it takes.
const PART: usize = 256;

pub struct Llama<'a> {
    config: Config,
    weights: Weights,
    team: &'a Group,
    blocks: Blocks,
    /// For each layer, those that this worker's heads use.
    histories: Vec<Vec<History>>,
    position: usize,
}

impl Model for Llama<'_> {
    fn read(&mut self, tokens: &[u32]) -> Result<Scores> {
        let mut last = Vec::new();
        for part in tokens.chunks(PART) {
            last = self.read_part(part)?;
        }
        let Weights { last_norm, scores, .. } = &self.weights;
        let own = scores.times(&self.normalize(&last, last_norm), self.blocks)?;
        Ok(Scores { own, tokens: scores.which.clone(), vocabulary: scores.height })
    }
}

impl<'a> Llama<'a> {
    pub fn new(config: Config, weights: Weights, team: &'a Group, blocks: Blocks) -> Self {
        let empty =
            |layer: &Layer| vec![History::default(); layer.key.which.len() / config.head_size];
        let histories = weights.layers.iter().map(empty).collect();
        Self { config, weights, team, blocks, histories, position: 0 }
    }

    /// Returns the state of the last token.
    fn read_part(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let Config { width, inner, .. } = self.config;
        let rotations = Rotations::new(&self.weights.angles, self.position, tokens.len());
        let mut histories = std::mem::take(&mut self.histories);
        let mut state = self.embed(tokens)?;
        for (index, (layer, histories)) in
            self.weights.layers.iter().zip(&mut histories).enumerate()
        {
            let normal = self.normalize(&state, &layer.before_attention);
            let mut found = self.attend(layer, histories, &normal, &rotations)?;
            if index + 1 == self.config.layers {
                // The other tokens have left all that they will in the histories.
                state.drain(..state.len() - width);
                found.drain(..found.len() - layer.attention_out.width);
            }
            add(&mut state, self.apply(&layer.attention_out, &found)?);

            let normal = self.normalize(&state, &layer.before_perceptron);
            let gates = layer.gate.times(&normal, self.blocks)?;
            let mut wide = layer.widen.times(&normal, self.blocks)?;
            wide.iter_mut()
                .zip(gates)
                .for_each(|(it, gate)| *it *= gate / (1.0 + kernels::exp(-gate)));
            let wide = self.join(wide, normal.len() / width, inner, 1)?;
            add(&mut state, self.apply(&layer.narrow, &wide)?);
        }
        self.histories = histories;
        self.position += tokens.len();
        Ok(state)
    }

    fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let table = &self.weights.tokens;
        let mut state = vec![0.0; tokens.len() * table.width];
        for (row, &token) in state.chunks_mut(table.width).zip(tokens) {
            if table.which.contains(&(token as usize)) {
                table.widen(token as usize - table.which.start, row);
            }
        }
        self.team.sum(&mut state)?;
        Ok(state)
    }

    /// What all heads find, for each token.
    fn attend(
        &self,
        layer: &Layer,
        histories: &mut [History],
        normal: &[f32],
        rotations: &Rotations,
    ) -> Result<Vec<f32>> {
        let Config { width, heads, head_size: size, group, .. } = self.config;
        let (own, own_keys) = (&layer.query.which, &layer.key.which);
        if own.is_empty() {
            return self.join(Vec::new(), normal.len() / width, heads, size);
        }
        let mut queries = layer.query.times(normal, self.blocks)?;
        let mut keys = layer.key.times(normal, self.blocks)?;
        let values = layer.value.times(normal, self.blocks)?;
        rotations.apply(&mut queries, own.len());
        rotations.apply(&mut keys, own_keys.len());
        for (index, (key, value)) in keys.chunks(size).zip(values.chunks(size)).enumerate() {
            let history = &mut histories[index % histories.len()];
            history.keys.extend(key);
            history.values.extend(value);
        }
        let mut found = vec![0.0; queries.len()];
        for start in (0..own.len()).step_by(size) {
            let history = &histories[(own.start + start) / size / group - own_keys.start / size];
            attention::attend(history, size, &queries[start..], &mut found[start..], own.len())?;
        }
        self.join(found, normal.len() / width, heads, size)
    }

    /// The whole product of a matrix with each token's input.
    fn apply(&self, rows: &Rows, inputs: &[f32]) -> Result<Vec<f32>> {
        self.join(rows.times(inputs, self.blocks)?, inputs.len() / rows.width, rows.height, 1)
    }

    /// For each token there are `count` runs of `unit` numbers. Each worker brings its share of the
    /// runs, and leaves with all.
    fn join(
        &self,
        mut own: Vec<f32>,
        tokens: usize,
        count: usize,
        unit: usize,
    ) -> Result<Vec<f32>> {
        let workers = self.team.size() as usize;
        // If all bring equally many, they need not first tell each other how many.
        own.resize(tokens * count.div_ceil(workers) * unit, 0.0);
        let mut all = vec![0.0; workers * own.len()];
        self.team.all_gather_into(&own, &mut all)?;
        let mut whole = Vec::with_capacity(tokens * count * unit);
        for token in 0..tokens {
            for (rank, theirs) in all.chunks(own.len()).enumerate() {
                let length = Share { rank, workers }.of(count).len() * unit;
                whole.extend(&theirs[token * length..][..length]);
            }
        }
        Ok(whole)
    }

    fn normalize(&self, state: &[f32], gains: &[f32]) -> Vec<f32> {
        let mut normal = Vec::with_capacity(state.len());
        for row in state.chunks(gains.len()) {
            let mean_square =
                kernels::fold(row, 0.0, |it| it * it, |a, b| a + b) / row.len() as f32;
            let scale = 1.0 / (mean_square + self.config.epsilon).sqrt();
            normal.extend(row.iter().zip(gains).map(|(it, gain)| it * scale * gain));
        }
        normal
    }
}
