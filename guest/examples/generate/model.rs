//! What the two architectures have in common. It knows nothing of Lockgate.

use std::io::Result;
use std::ops::Range;

use super::Weight;

/// From so many tokens at once, the host's matrix products beat the guest's own loops.
pub const MANY_TOKENS: usize = 8;

/// What a model asks of its host. All workers call `sum` and `max` together, and get the same result.
pub trait Host {
    fn sum(&self, numbers: &mut [f32]) -> Result<()>;
    fn max(&self, number: i64) -> Result<i64>;
    /// Adds `inputs` times `weights` to `sums`. The weights and the sums have rows of `width`.
    fn add_product(
        &self,
        sums: &mut [f32],
        inputs: &[f32],
        weights: &[Weight],
        width: usize,
    ) -> Result<()>;
}

/// One worker's part of a language model.
pub trait Model {
    /// Reads more tokens, and scores those that could follow them.
    fn read(&mut self, tokens: &[u32]) -> Result<Scores>;
}

/// A worker's place in the job.
#[derive(Clone, Copy)]
pub struct Share {
    pub rank: usize,
    pub workers: usize,
}

impl Share {
    /// This worker's part of `0..count`.
    pub fn of(self, count: usize) -> Range<usize> {
        let edge = |rank: usize| (count as u64 * rank as u64 / self.workers as u64) as usize;
        edge(self.rank)..edge(self.rank + 1)
    }
}

/// One attention head's keys and values for every position so far.
#[derive(Clone, Default)]
pub struct History {
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
}

/// The scores of this worker's part of the vocabulary.
pub struct Scores {
    pub own: Vec<f32>,
    pub tokens: Range<usize>,
    pub vocabulary: usize,
}

impl Scores {
    /// None if any worker has a score that is not finite.
    pub fn likeliest(&self, host: &impl Host) -> Result<Option<u32>> {
        const NOT_FINITE: i64 = i64::MAX;
        let rank = |(&score, token): (&f32, usize)| {
            if score.is_finite() { ranking(score, token as u32) } else { NOT_FINITE }
        };
        let own = self.own.iter().zip(self.tokens.clone()).map(rank).max();
        let best = host.max(own.unwrap_or(i64::MIN))?;
        Ok((best != NOT_FINITE).then_some(!(best as u32)))
    }

    pub fn log_probability(&self, host: &impl Host, token: u32) -> Result<f64> {
        let mut all = vec![0.0; self.vocabulary];
        all[self.tokens.clone()].copy_from_slice(&self.own);
        host.sum(&mut all)?;
        let best = all.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = all.iter().map(|score| f64::from(score - best).exp()).sum();
        Ok(f64::from(all[token as usize] - best) - total.ln())
    }
}

/// A number that sorts as the score does, with ties going to the lower token. Its low half is the
/// token's complement.
fn ranking(score: f32, token: u32) -> i64 {
    let bits = score.to_bits() as i32;
    let ordered = if bits < 0 { bits ^ i32::MAX } else { bits };
    i64::from(ordered) << 32 | i64::from(!token)
}

pub fn add(sums: &mut [f32], numbers: impl IntoIterator<Item = f32>) {
    sums.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += number);
}
