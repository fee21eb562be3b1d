//! The product of one tile: widen a step of A and of B, and let the `gemm` crate add it up in f32.
//!
//! That crate wants B's lines side by side, which a few rows of A do not repay. Those take dot products instead.

use std::ops::Range;

use super::super::runtime::{Floats, Plane, QUAD, add_product, pieces, side_by_side};
use super::few_rows;
use super::narrow::Scales;
use super::weights::{Decoder, Factors, PIECE, int8};

/// Sums of this many int4 products, each at most 2^6, stay within f32's 2^24 exact integers.
const EXACT_INT4_DEPTH: usize = 1 << 18;

/// The columns of B that are widened at once, which is the width of the `gemm` crate's widest kernel.
const PANEL_COLUMNS: usize = 64;

/// One tile of one matrix, cut to D's edges and never empty.
pub(super) struct Block<'a> {
    pub a: Plane<'a>,
    pub b: Plane<'a>,
    /// Present when B is the codes of packed weights.
    pub decoder: Option<Decoder<'a>>,
    /// If A is rounded to int8, the group and the place in its batch, which tell it from any other A of the launch.
    pub rounded_as: Option<[usize; 2]>,
    /// The block scales of A and B.
    pub scales: [Option<Scales<'a>>; 2],
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    pub step: usize,
}

impl Block<'_> {
    /// Widens a step of some rows of A, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// As for [`Mainloop::floats`]. The rows and the step must be within the block's, and not be empty.
    pub unsafe fn load_a(&self, rows: Range<usize>, step: Range<usize>, panel: &mut Floats) -> [isize; 2] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            match self.decoder.and_then(|decoder| decoder.order) {
                Some(order) => self.a.gather_panel(rows, order, step, panel),
                None => self.a.load_panel(rows, step, panel),
            }
        }
    }

    /// [`Self::load_a`] for some columns of B.
    ///
    /// # Safety
    ///
    /// As for [`Self::load_a`].
    unsafe fn load_b(
        &self,
        step: Range<usize>,
        columns: Range<usize>,
        groups: &mut Vec<Factors>,
        panel: &mut Floats,
    ) -> [isize; 2] {
        let length = step.len().next_multiple_of(PIECE);
        // SAFETY: the caller vouches for the block.
        unsafe {
            let Some(decoder) = self.decoder else { return self.b.load_panel(step, columns, panel) };
            let mut targets =
                panel.sized(columns.len().next_multiple_of(QUAD) * length).chunks_exact_mut(QUAD * length);
            decoder.each_quad(step, columns, groups, |_, quad| {
                quad.store(targets.next().expect("they were counted"))
            });
        }
        [1, length as isize]
    }
}

/// A step of each operand, as f32.
#[derive(Default)]
pub(super) struct Panels {
    pub a: Floats,
    pub b: Floats,
    /// Of packed weights.
    pub groups: Vec<Factors>,
}

/// A thread's working memory, reused from tile to tile.
#[derive(Default)]
pub(super) struct Mainloop {
    panels: Panels,
    b_by_rows: Floats,
    int8: int8::Multiplier,
    /// Which rows that holds, since the next tile usually has the same.
    rounded: Option<([usize; 2], Range<usize>)>,
    sums: Floats,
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
            self.totals.iter_mut().zip(&*self.sums).for_each(|(total, &sum)| *total += sum as i32);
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
        self.sums
            .sized(self.totals.len())
            .iter_mut()
            .zip(&self.totals)
            .for_each(|(sum, &total)| *sum = total as f32);
        &mut self.sums
    }

    /// # Safety
    ///
    /// As for [`Self::floats`], and `depth` must be within the block's.
    unsafe fn multiply(&mut self, block: &Block<'_>, depth: Range<usize>) {
        let (m, n) = (block.rows.len(), block.columns.len());
        self.sums.zeroed(m * n);
        // SAFETY: the caller vouches for the block. The loads size the panels for their product.
        unsafe {
            if let Some((decoder, matrix)) = block.decoder.zip(block.rounded_as) {
                return self.multiply_in_int8(block, decoder, matrix);
            }
            if few_rows::suit(block) {
                return few_rows::add_product(block, depth, &mut self.panels, &mut self.sums);
            }
            let Self { panels: Panels { a, b, groups }, b_by_rows, sums, .. } = self;
            for step in pieces(depth, block.step) {
                let a_strides = block.load_a(block.rows.clone(), step.clone(), a);
                for columns in pieces(block.columns.clone(), PANEL_COLUMNS) {
                    let b_strides = block.load_b(step.clone(), columns.clone(), groups, b);
                    let b = side_by_side(
                        block.b.vectors(),
                        (b, b_strides),
                        [step.len(), columns.len()],
                        b_by_rows,
                    );
                    let sums = &mut sums[columns.start - block.columns.start..];
                    add_product((sums, n), [m, columns.len(), step.len()], (a, a_strides), b);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::floats`].
    unsafe fn multiply_in_int8(&mut self, block: &Block<'_>, decoder: Decoder<'_>, matrix: [usize; 2]) {
        let wanted = Some((matrix, block.rows.clone()));
        if self.rounded != wanted {
            self.rounded = wanted;
            // No kernel cuts K, so the block has all of it.
            self.int8.start(block.rows.len(), block.depth.end);
            for row in block.rows.clone().filter(|_| !block.depth.is_empty()) {
                // SAFETY: the caller vouches for the block.
                unsafe { block.load_a(row..row + 1, block.depth.clone(), &mut self.panels.a) };
                self.int8.set_row(&decoder, row - block.rows.start, &self.panels.a);
            }
        }
        // SAFETY: as above.
        unsafe { self.int8.multiply(&decoder, block.columns.clone(), &mut self.sums) }
    }
}
