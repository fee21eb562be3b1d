//! The block scales of narrow operands: reading A's and B's, and generating D's.

use std::ops::Range;

use warpweft::backend::codes::scale_for;
use warpweft::{DataType, Scaling};

use super::super::runtime::Plane;

/// One operand's scales.
#[derive(Clone, Copy)]
pub(super) struct Scales<'a> {
    pub scaling: Scaling,
    /// A row for each block of lines.
    pub by_lines: Plane<'a>,
}

impl Scales<'_> {
    /// Where the scale that holds at a place along K changes.
    pub fn end_of_block(&self, place: usize) -> usize {
        (place + 1).next_multiple_of(self.scaling.length)
    }

    /// The scale of each line at a place along K, or ones.
    ///
    /// # Safety
    ///
    /// The lines and the place must lie inside the operand, and nothing may be writing the scales.
    pub unsafe fn of_lines(scales: Option<Self>, lines: Range<usize>, place: usize) -> Vec<f32> {
        let Some(Self { scaling, by_lines }) = scales else { return vec![1.0; lines.len()] };
        // SAFETY: every element of the operand has a scale.
        lines.map(|line| unsafe { by_lines.element(line / scaling.lines, place / scaling.length) }).collect()
    }
}

/// Stores the scales of some of a row of D, and divides the values by them.
///
/// # Safety
///
/// The values must be whole blocks of D, or end with the row, and be this thread's alone.
pub(super) unsafe fn generate_scales(
    Scales { scaling, by_lines }: Scales<'_>,
    output: DataType,
    [row, column]: [usize; 2],
    values: &mut [f32],
) {
    for (block, index) in values.chunks_mut(scaling.length).zip(column / scaling.length..) {
        let scale = scale_for(&*block, output, scaling.data_type);
        // SAFETY: the caller vouches for the block, whose scale this is.
        unsafe { by_lines.store(row, index, &[scale]) };
        block.iter_mut().for_each(|value| *value = if scale > 0.0 { *value / scale } else { 0.0 });
    }
}
