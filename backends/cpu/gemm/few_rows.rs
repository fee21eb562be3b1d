//! The product of a tile with few rows, as dot products with four lines of B at a time.
//!
//! One row meets the lines as they are read. More rows meet a widened copy, which stays in the nearest cache.

use std::array;
use std::ops::Range;

use super::super::runtime::{QUAD, dots, dots_with_stored, pieces};
use super::mainloop::{Block, Panels};
use super::weights::PIECE;

const MOST_ROWS: usize = 32;
/// The steps along K, for one row and for more.
const STEPS: [usize; 2] = [4096, 1024];

/// Whether the block has few rows, and the lines of both operands lie along K.
pub(super) fn suit(block: &Block<'_>) -> bool {
    block.rows.len() <= MOST_ROWS && !block.a.has_contiguous_columns() && block.b.has_contiguous_columns()
}

/// # Safety
///
/// They must [`suit`] the block. Its parts of A and B must lie inside their memory, and `depth` within its own.
pub(super) unsafe fn add_product(
    block: &Block<'_>,
    depth: Range<usize>,
    panels: &mut Panels,
    sums: &mut [f32],
) {
    let (Panels { a, b: panel, groups }, Block { b, columns, .. }) = (panels, block);
    let (vectors, is_one_row) = (b.vectors(), block.rows.len() == 1);
    let mut add = |row: usize, quad: &Range<usize>, totals: [f32; QUAD]| {
        let sums = &mut sums[row * columns.len() + quad.start - columns.start..][..quad.len()];
        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
    };
    for step in pieces(depth, STEPS[usize::from(!is_one_row)]) {
        let length = step.len();
        // SAFETY: the caller vouches for the block.
        unsafe {
            block.load_a(block.rows.clone(), step.clone(), a);
            if is_one_row {
                a.sized(length.next_multiple_of(PIECE))[length..].fill(0.0);
            }
            let rows = || a.chunks_exact(length).take(block.rows.len());
            if let Some(decoder) = block.decoder {
                decoder.each_quad(step, columns.clone(), groups, |quad, weights| {
                    if let Some(totals) = is_one_row.then(|| weights.dots(a)).flatten() {
                        return add(0, &quad, totals);
                    }
                    weights.store(panel.sized(QUAD * weights.length()));
                    let lines = array::from_fn(|line| &panel[line * weights.length()..][..length]);
                    dots(vectors, rows(), lines, |row, totals| add(row, &quad, totals));
                });
                continue;
            }
            for quad in pieces(columns.clone(), QUAD) {
                // The last line stands in for those that are missing.
                let places: [_; QUAD] = array::from_fn(|line| line.min(quad.len() - 1));
                if is_one_row && b.data_type().is_wide_float() {
                    let lines = places.map(|line| {
                        b.bytes(step.start, quad.start + line, length * b.data_type().bits() / 8)
                    });
                    let stored = (lines, b.transposed().row_bytes());
                    add(0, &quad, dots_with_stored(vectors, &a[..length], b.data_type(), stored));
                } else {
                    b.load_panel(step.clone(), quad.clone(), panel);
                    let lines = places.map(|line| &panel[line * length..][..length]);
                    dots(vectors, rows(), lines, |row, totals| add(row, &quad, totals));
                }
            }
        }
    }
}
