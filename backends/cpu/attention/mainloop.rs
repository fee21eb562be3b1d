//! One tile of attention: widen a step of keys, weigh them, and add their values, all in f32.
//!
//! A tile's rows are the heads that share a head of keys, for one query after another.

use std::ops::Range;

use warpweft::Result;
use warpweft::backend::Operand;
use warpweft::backend::task::Attend;

use super::super::runtime::{Plane, add_product, pieces};
use super::batch::{Batch, Sequence, Stretch};
use super::softmax::{Running, capped};
use super::vectors::{Dots, WeightedRows, add_multiple};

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
        let (is_few, vectors) = (height <= FEW_ROWS, pulp::Arch::new());
        let mut part = Part { rows: vec![Running::EMPTY; height], sums: vec![0.0; height * size] };
        let (mut queries, mut panel, mut logits) = (part.sums.clone(), Vec::new(), Vec::new());
        for ((head, query), target) in tile.seats(self.task.group()).zip(queries.chunks_exact_mut(size)) {
            // SAFETY: the query lies inside its tensor.
            unsafe { Plane::of(&self.queries.head(head), *matrix)?.load(tokens.start + query, 0, target) };
        }

        for step in pieces(keys, STEPS[usize::from(!is_few)]) {
            let (width, by_rows) = (step.len(), |length: usize| [length as isize, 1]);
            logits.clear();
            logits.resize(height * width, 0.0);
            // SAFETY: the caller vouches for the keys, and each panel has been sized for its product.
            unsafe {
                self.widen(&self.keys, tile, step.clone(), &mut panel)?;
                match is_few {
                    true => vectors.dispatch(Dots {
                        products: &mut logits,
                        queries: &queries,
                        keys: &panel,
                        size,
                    }),
                    false => add_product(
                        &mut logits,
                        [height, width, size],
                        (&queries, by_rows(size)),
                        (&panel, [1, size as isize]),
                    ),
                }
                vectors.dispatch(Weighing {
                    inputs: self,
                    tile,
                    step: step.clone(),
                    products: &mut logits,
                    part: &mut part,
                })?;
                self.widen(&self.values, tile, step, &mut panel)?;
                match is_few {
                    true => vectors.dispatch(WeightedRows {
                        sums: &mut part.sums,
                        weights: &logits,
                        values: &panel,
                        size,
                    }),
                    false => add_product(
                        &mut part.sums,
                        [height, size, width],
                        (&logits, by_rows(width)),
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
        panel: &mut Vec<f32>,
    ) -> Result<()> {
        panel.resize(keys.len() * self.task.size, 0.0);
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
}

/// Turns a tile's products with a step's keys into their weights.
struct Weighing<'a> {
    inputs: &'a Inputs<'a>,
    tile: &'a Tile<'a>,
    step: Range<usize>,
    products: &'a mut [f32],
    part: &'a mut Part,
}

impl pulp::WithSimd for Weighing<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Result<()> {
        let Self { inputs, tile, step, products, part } = self;
        let (Attend { scale, softcap, window, size, .. }, sequence) = (inputs.task, tile.sequence);
        let states = part.rows.iter_mut().zip(part.sums.chunks_exact_mut(size));
        let rows = tile.seats(inputs.task.group()).zip(products.chunks_exact_mut(step.len()));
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
            if let Some(mask) = inputs.mask.as_ref().filter(|_| first < end) {
                let (plane, terms) =
                    (Plane::of(&mask.head(head), sequence.queries.matrix)?, &mut [0.0; STEPS[1]][first..end]);
                // SAFETY: only `attend` makes one, and the mask has an element for each of its queries and keys.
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
