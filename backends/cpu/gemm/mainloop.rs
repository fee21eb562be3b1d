//! The product of one tile: widen a step of A and of B, and let the `gemm` crate add it up in f32.
//!
//! That crate first repacks B, which a few rows of A do not repay, so those take dot products instead.

use std::array;
use std::ops::Range;

use super::super::runtime::{Plane, add_product, pieces};
use super::narrow::Scales;
use super::weights::Decoder;

/// Sums of this many int4 products, each at most 2^6, stay within f32's 2^24 exact integers.
const EXACT_INT4_DEPTH: usize = 1 << 18;

/// The most rows that take dot products.
const FEW_ROWS: usize = 4;
/// The depth and the columns of their panel of B, which stays in the nearest cache.
const DOT_PANEL: [usize; 2] = [512, 16];
/// A dot product's independent sums, enough to hide the latency of an addition.
const LANES: usize = 16;

/// One tile of one matrix, cut to D's edges and never empty.
pub(super) struct Block<'a> {
    pub a: Plane<'a>,
    pub b: Plane<'a>,
    /// Present when B is the codes of packed weights.
    pub decoder: Option<Decoder<'a>>,
    /// The block scales of A and B.
    pub scales: [Option<Scales<'a>>; 2],
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    pub step: usize,
}

impl Block<'_> {
    /// Widens a step of A, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// As for [`Mainloop::floats`]. The step must be within the block's depth, and not be empty.
    unsafe fn load_a(&self, step: Range<usize>, panel: &mut Vec<f32>) -> [isize; 2] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            match self.decoder.and_then(|decoder| decoder.order) {
                Some(order) => self.a.gather_panel(self.rows.clone(), order, step, panel),
                None => self.a.load_panel(self.rows.clone(), step, panel),
            }
        }
    }

    /// [`Self::load_a`] for some columns of B.
    ///
    /// # Safety
    ///
    /// As for [`Self::load_a`], for the columns too.
    unsafe fn load_b(&self, step: Range<usize>, columns: Range<usize>, panel: &mut Vec<f32>) -> [isize; 2] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            match self.decoder {
                Some(decoder) => decoder.load_panel(self.b, step, columns, panel),
                None => self.b.load_panel(step, columns, panel),
            }
        }
    }
}

/// A thread's working memory, reused from tile to tile.
#[derive(Default)]
pub(super) struct Mainloop {
    a: Vec<f32>,
    b: Vec<f32>,
    sums: Vec<f32>,
    totals: Vec<i32>,
    scaled: Vec<f32>,
}

impl Mainloop {
    /// The block of A times B, in row-major order.
    ///
    /// # Safety
    ///
    /// The block's parts of A and B must lie inside their memory, and nothing may be writing them.
    pub unsafe fn floats(&mut self, block: &Block<'_>) -> &mut [f32] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            self.multiply(block, block.depth.clone());
            if let Some(decoder) = block.decoder {
                decoder.apply_row_factors(block.columns.clone(), &mut self.sums);
            }
        }
        &mut self.sums
    }

    /// [`Self::floats`] with block scales, which multiply the sum over each stretch of K that shares them.
    ///
    /// # Safety
    ///
    /// As for [`Self::floats`], for the scales too.
    pub unsafe fn scaled_floats(&mut self, block: &Block<'_>) -> &mut [f32] {
        self.scaled.clear();
        self.scaled.resize(block.rows.len() * block.columns.len(), 0.0);
        let ([a, b], mut start) = (block.scales, block.depth.start);
        while start < block.depth.end {
            let ends = block.scales.iter().flatten().map(|scales| scales.end_of_block(start));
            let end = ends.fold(block.depth.end, usize::min);
            // SAFETY: the caller vouches for the block, and the stretch is inside it.
            let [of_rows, of_columns] = unsafe {
                self.multiply(block, start..end);
                [
                    Scales::of_lines(a, block.rows.clone(), start),
                    Scales::of_lines(b, block.columns.clone(), start),
                ]
            };
            let width = of_columns.len();
            let lines = self.scaled.chunks_exact_mut(width).zip(self.sums.chunks_exact(width));
            for ((totals, sums), of_row) in lines.zip(of_rows) {
                for ((total, sum), of_column) in totals.iter_mut().zip(sums).zip(&of_columns) {
                    *total += sum * (of_row * of_column);
                }
            }
            start = end;
        }
        &mut self.scaled
    }

    /// [`Self::floats`] for int4 inputs, exactly.
    ///
    /// # Safety
    ///
    /// As for [`Self::floats`].
    pub unsafe fn integers(&mut self, block: &Block<'_>) -> &[i32] {
        self.totals.clear();
        self.totals.resize(block.rows.len() * block.columns.len(), 0);
        for part in pieces(block.depth.clone(), EXACT_INT4_DEPTH) {
            // SAFETY: the caller vouches for the block.
            unsafe { self.multiply(block, part) };
            self.totals.iter_mut().zip(&self.sums).for_each(|(total, &sum)| *total += sum as i32);
        }
        &self.totals
    }

    /// [`Self::integers`], each rounded once to f32.
    ///
    /// # Safety
    ///
    /// As for [`Self::floats`].
    pub unsafe fn integers_as_floats(&mut self, block: &Block<'_>) -> &mut [f32] {
        // SAFETY: the caller vouches for the block.
        unsafe { self.integers(block) };
        self.sums.clear();
        self.sums.extend(self.totals.iter().map(|&total| total as f32));
        &mut self.sums
    }

    /// # Safety
    ///
    /// As for [`Self::floats`], and `depth` must be within the block's.
    unsafe fn multiply(&mut self, block: &Block<'_>, depth: Range<usize>) {
        let (m, n) = (block.rows.len(), block.columns.len());
        self.sums.clear();
        self.sums.resize(m * n, 0.0);
        if m <= FEW_ROWS && !block.a.has_contiguous_columns() && block.b.has_contiguous_columns() {
            // SAFETY: the caller vouches for the block.
            return unsafe { self.add_dot_products(block, depth) };
        }
        for step in pieces(depth, block.step) {
            // SAFETY: the caller vouches for the loads. They size the panels for this product.
            unsafe {
                let a_strides = block.load_a(step.clone(), &mut self.a);
                let b_strides = block.load_b(step.clone(), block.columns.clone(), &mut self.b);
                add_product(&mut self.sums, [m, n, step.len()], (&self.a, a_strides), (&self.b, b_strides));
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::multiply`].
    unsafe fn add_dot_products(&mut self, block: &Block<'_>, depth: Range<usize>) {
        let [panel_depth, panel_columns] = DOT_PANEL;
        for step in pieces(depth, panel_depth) {
            // SAFETY: the caller vouches for the block.
            unsafe { block.load_a(step.clone(), &mut self.a) };
            for columns in pieces(block.columns.clone(), panel_columns) {
                let first = columns.start - block.columns.start;
                // SAFETY: as above.
                let [_, stride] = unsafe { block.load_b(step.clone(), columns, &mut self.b) };
                let rows =
                    self.a.chunks_exact(step.len()).zip(self.sums.chunks_exact_mut(block.columns.len()));
                for (row, sums) in rows {
                    for (column, sum) in self.b.chunks_exact(stride as usize).zip(&mut sums[first..]) {
                        *sum += dot(row, &column[..row.len()]);
                    }
                }
            }
        }
    }
}

// Kept apart, so that its vectorisation does not depend on the caller.
#[inline(never)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        sums = array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
