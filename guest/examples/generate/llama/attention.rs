//! Attention for one head, with positions given by rotation.

use std::io::Result;

use lockgate_guest::matrix::{self, Matrix, MatrixMut};

use crate::kernels;
use crate::model::{History, MANY_TOKENS};

/// So many tokens of a prompt attend at once. Each is also compared with those of them that follow it,
/// which is wasted.
const BATCH: usize = 64;

/// The sine and cosine by which each pair of a head's numbers turns, at each of some positions.
pub struct Rotations {
    turns: Vec<(f32, f32)>,
    pairs: usize,
}

impl Rotations {
    pub fn new(angles: &[f32], first: usize, tokens: usize) -> Self {
        let turns = (first..first + tokens).flat_map(|position| {
            angles.iter().map(move |angle| (angle * position as f32).sin_cos())
        });
        Self { turns: turns.collect(), pairs: angles.len() }
    }

    /// `heads` has a row for each of the positions, with any number of heads in it.
    pub fn apply(&self, heads: &mut [f32], width: usize) {
        for (row, turns) in heads.chunks_mut(width).zip(self.turns.chunks(self.pairs)) {
            for head in row.as_chunks_mut().0.chunks_mut(self.pairs) {
                for ([x, y], (sine, cosine)) in head.iter_mut().zip(turns) {
                    (*x, *y) = (*x * cosine - *y * sine, *x * sine + *y * cosine);
                }
            }
        }
    }
}

/// What a head of that `size` finds for the last tokens of its history. Their queries start `stride`
/// apart, and so do their places in `found`, which start as zeros.
pub fn attend(
    history: &History,
    size: usize,
    queries: &[f32],
    found: &mut [f32],
    stride: usize,
) -> Result<()> {
    let (History { keys, values }, tokens) = (history, queries.len().div_ceil(stride));
    let earlier = keys.len() / size - tokens;
    if tokens < MANY_TOKENS {
        for (token, (query, found)) in
            queries.chunks(stride).zip(found.chunks_mut(stride)).enumerate()
        {
            let seen = (earlier + token + 1) * size;
            kernels::attend(&query[..size], &keys[..seen], &values[..seen], &mut found[..size]);
        }
        return Ok(());
    }
    let mut weights = vec![0.0; BATCH * (earlier + tokens)];
    for first in (0..tokens).step_by(BATCH) {
        let count = BATCH.min(tokens - first);
        let seen = earlier + first + count;
        let queries = Matrix::new(&queries[first * stride..], count, size).strides(stride, 1);
        let (keys, scale) =
            (Matrix::new(keys, seen, size).transposed(), 1.0 / (size as f32).sqrt());
        matrix::multiply(scale, queries, keys, 0.0, MatrixMut::new(&mut weights, count, seen))?;
        for (token, row) in weights.chunks_mut(seen).take(count).enumerate() {
            let (past, future) = row.split_at_mut(earlier + first + token + 1);
            kernels::softmax(past);
            future.fill(0.0);
        }
        let found = MatrixMut::new(&mut found[first * stride..], count, size).strides(stride, 1);
        matrix::multiply(
            1.0,
            Matrix::new(&weights, count, seen),
            Matrix::new(values, seen, size),
            0.0,
            found,
        )?;
    }
    Ok(())
}
