//! The product of one tile: widen a step of A and of B, and let the `gemm` crate add it up in f32.

use std::ops::Range;

use super::narrow::Scales;
use super::operand::Operand;
use super::weights::Decoder;

/// Sums of this many int4 products, each at most 2^6, stay within f32's 2^24 exact integers.
const EXACT_INT4_DEPTH: usize = 1 << 18;

/// One tile of one matrix, cut to D's edges and never empty.
pub(super) struct Block<'a> {
    pub a: Operand<'a>,
    pub b: Operand<'a>,
    /// Present when B is the codes of 4-bit weights.
    pub decoder: Option<Decoder<'a>>,
    /// The block scales of A and B.
    pub scales: [Option<Scales<'a>>; 2],
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    pub step: usize,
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
        unsafe { self.multiply(block, block.depth.clone()) };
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
        for step in pieces(depth, block.step) {
            // SAFETY: the caller vouches for the loads. They size the panels for this product.
            unsafe {
                let (rows, columns) = (block.rows.clone(), block.columns.clone());
                let [a_row, a_column] = match block.decoder.and_then(|decoder| decoder.order) {
                    Some(order) => block.a.gather_panel(rows, order, step.clone(), &mut self.a),
                    None => block.a.load_panel(rows, step.clone(), &mut self.a),
                };
                let [b_row, b_column] = match block.decoder {
                    Some(decoder) => decoder.load_panel(block.b, step.clone(), columns, &mut self.b),
                    None => block.b.load_panel(step.clone(), columns, &mut self.b),
                };
                #[rustfmt::skip]
                gemm::gemm(
                    m, n, step.len(),
                    self.sums.as_mut_ptr(), 1, n as isize, true,
                    self.a.as_ptr(), a_column, a_row,
                    self.b.as_ptr(), b_column, b_row,
                    1.0, 1.0,
                    false, false, false,
                    gemm::Parallelism::None,
                );
            }
        }
    }
}

fn pieces(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(length).map(move |start| start..range.end.min(start + length))
}
