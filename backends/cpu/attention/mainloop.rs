//! One tile of attention: widen a step of keys, weigh them, and add their values, all in f32.
//!
//! A tile's rows are the heads that share a head of keys, for one query after another.

use std::ops::Range;

use warpweft::Result;
use warpweft::backend::Operand;
use warpweft::backend::task::Attend;

use super::super::runtime::{
    Floats, LANES, Plane, QUAD, Vectors, add_multiple, add_product, dots, pieces, side_by_side, vectorized,
};
use super::batch::{Batch, Sequence, Stretch};
use super::softmax::{Running, capped};

/// The most rows that do not repay the `gemm` crate's repacking.
const FEW_ROWS: usize = 8;
/// The keys of a step for such rows, which stay in the nearest cache, and for more.
const STEPS: [usize; 2] = [32, 256];

/// What all tiles of a run read.
pub struct Inputs<'a> {
    pub task: Attend,
    pub batch: Batch<'a>,
    pub queries: Operand<'a>,
    pub keys: Operand<'a>,
    pub values: Operand<'a>,
    pub mask: Option<Operand<'a>>,
}

pub struct Tile<'a> {
    pub sequence: &'a Sequence,
    pub key_head: usize,
    pub rows: Range<usize>,
}

impl Tile<'_> {
    /// The head and the query of each row.
    pub fn seats(&self, group: usize) -> impl Iterator<Item = (usize, usize)> {
        self.rows.clone().map(move |row| (self.key_head * group + row % group, row / group))
    }
}

/// What a tile's rows have made of some keys.
pub struct Part {
    pub rows: Vec<Running>,
    /// Each row's weighted values.
    pub sums: Vec<f32>,
}

impl Part {
    pub fn merge(mut self, other: Self) -> Self {
        let size = self.sums.len() / self.rows.len();
        let own = self.rows.iter_mut().zip(self.sums.chunks_exact_mut(size));
        for ((row, sums), (more, more_sums)) in own.zip(other.rows.iter().zip(other.sums.chunks_exact(size)))
        {
            row.raise(more.peak, sums);
            let weight = row.weigh(more.peak);
            row.total += weight * more.total;
            add_multiple(sums, weight, more_sums);
        }
        self
    }
}

impl Inputs<'_> {
    /// # Safety
    ///
    /// The operands must be a launch's. The tile must have rows, and one of them must see each of the `keys`.
    pub unsafe fn attend(&self, tile: &Tile<'_>, keys: Range<usize>) -> Result<Part> {
        let (size, height, Stretch { matrix, rows: tokens }) =
            (self.task.size, tile.rows.len(), &tile.sequence.queries);
        let (is_few, vectors) = (height <= FEW_ROWS, Plane::of(&self.queries, *matrix)?.vectors());
        let mut part = Part { rows: vec![Running::EMPTY; height], sums: vec![0.0; height * size] };
        let (mut queries, [mut panel, mut copy, mut logits]) = (part.sums.clone(), <[Floats; 3]>::default());
        for ((head, query), target) in tile.seats(self.task.group()).zip(queries.chunks_exact_mut(size)) {
            // SAFETY: the query lies inside its tensor.
            unsafe { Plane::of(&self.queries.head(head), *matrix)?.load(tokens.start + query, 0, target) };
        }

        for step in pieces(keys, STEPS[usize::from(!is_few)]) {
            let (width, by_rows) = (step.len(), |length: usize| [length as isize, 1]);
            let logits = logits.zeroed(height * width);
            // SAFETY: the caller vouches for the keys, and each panel has been sized for its product.
            unsafe {
                self.widen(&self.keys, tile, step.clone(), &mut panel)?;
                match is_few {
                    true => multiply_few(vectors, &queries, &panel, size, logits),
                    false => {
                        let keys =
                            side_by_side(vectors, (&panel, [1, size as isize]), [size, width], &mut copy);
                        add_product((logits, width), [height, width, size], (&queries, by_rows(size)), keys);
                    }
                }
                vectorized!(vectors, _ => self.weigh(tile, step.clone(), logits, &mut part))?;
                self.widen(&self.values, tile, step, &mut panel)?;
                match is_few {
                    true => {
                        vectorized!(vectors, _ => add_weighted_rows(&mut part.sums, logits, &panel, size))
                    }
                    false => add_product(
                        (&mut part.sums, size),
                        [height, size, width],
                        (logits, by_rows(width)),
                        (&panel, by_rows(size)),
                    ),
                }
            }
        }
        Ok(part)
    }

    /// # Safety
    ///
    /// As for [`Self::attend`].
    unsafe fn widen(
        &self,
        tensor: &Operand<'_>,
        tile: &Tile<'_>,
        keys: Range<usize>,
        panel: &mut Floats,
    ) -> Result<()> {
        let panel = panel.sized(keys.len() * self.task.size);
        let (head, mut targets) = (tensor.head(tile.key_head), panel.chunks_exact_mut(self.task.size));
        // SAFETY: the caller vouches for the keys.
        unsafe {
            for Stretch { matrix, rows } in self.batch.locate(tile.sequence, keys) {
                let plane = Plane::of(&head, matrix)?;
                rows.zip(&mut targets).for_each(|(row, target)| plane.load(row, 0, target));
            }
        }
        Ok(())
    }

    /// Turns a tile's products with a step's keys into their weights.
    ///
    /// # Safety
    ///
    /// As for [`Self::attend`].
    #[inline(always)]
    unsafe fn weigh(
        &self,
        tile: &Tile<'_>,
        step: Range<usize>,
        products: &mut [f32],
        part: &mut Part,
    ) -> Result<()> {
        let (Attend { scale, softcap, window, size, .. }, sequence) = (self.task, tile.sequence);
        let states = part.rows.iter_mut().zip(part.sums.chunks_exact_mut(size));
        let rows = tile.seats(self.task.group()).zip(products.chunks_exact_mut(step.len()));
        for (((head, query), products), (running, sums)) in rows.zip(states) {
            let seen = sequence.seen_by(query, window);
            let [first, end] = [seen.start, seen.end].map(|key| key.clamp(step.start, step.end) - step.start);
            products[..first].fill(0.0);
            products[end..].fill(0.0);
            let logits = &mut products[first..end];
            logits.iter_mut().for_each(|logit| *logit *= scale);
            if let Some(cap) = softcap {
                logits.iter_mut().for_each(|logit| *logit = capped(*logit, cap));
            }
            if let Some(mask) = self.mask.as_ref().filter(|_| first < end) {
                let (plane, terms) =
                    (Plane::of(&mask.head(head), sequence.queries.matrix)?, &mut [0.0; STEPS[1]][first..end]);
                // SAFETY: the mask has an element for each of the queries and keys.
                unsafe {
                    plane.load(
                        sequence.queries.rows.start + query,
                        sequence.keys.rows.start + step.start + first,
                        terms,
                    )
                };
                add_multiple(logits, 1.0, terms);
            }
            running.take(logits, sums);
        }
        Ok(())
    }
}

/// Multiplies each of a few `queries` by each of the `keys`, which are rows of `size`.
fn multiply_few(vectors: Vectors, queries: &[f32], keys: &[f32], size: usize, products: &mut [f32]) {
    let width = keys.len() / size;
    for quad in pieces(0..width, QUAD) {
        let lines = std::array::from_fn(|line| &keys[(quad.start + line).min(width - 1) * size..][..size]);
        dots(vectors, queries.chunks_exact(size), lines, |row, sums| {
            products[row * width..][quad.clone()]
                .iter_mut()
                .zip(sums)
                .for_each(|(product, sum)| *product = sum);
        });
    }
}

/// Adds to each of a few rows of `sums` its row of `weights` times the `values`.
#[inline(always)]
fn add_weighted_rows(sums: &mut [f32], weights: &[f32], values: &[f32], size: usize) {
    /// So many sums stay in registers while the values pass.
    const HELD: usize = 2 * LANES;
    for (sums, weights) in sums.chunks_exact_mut(size).zip(weights.chunks_exact(values.len() / size)) {
        let (runs, rest) = sums.as_chunks_mut::<HELD>();
        for (run, sums) in runs.iter_mut().enumerate() {
            let mut held = *sums;
            for (&weight, values) in weights.iter().zip(values.chunks_exact(size)) {
                add_multiple(&mut held, weight, &values[run * HELD..][..HELD]);
            }
            *sums = held;
        }
        for (&weight, values) in weights.iter().zip(values.chunks_exact(size)) {
            add_multiple(rest, weight, &values[runs.len() * HELD..]);
        }
    }
}
