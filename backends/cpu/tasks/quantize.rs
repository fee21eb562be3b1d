//! Quantises rows of floats to s4 or fp8.

use std::ops::Range;

use warpweft::backend::codes::scale_for;
use warpweft::backend::task::Quantize;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{DataType, Result};

use super::super::runtime::{Plane, Vectors, pieces, vectorized};
use super::{PIECE, each_row};

const LARGEST_S4: f32 = 7.0;

pub(super) struct Quantizer(pub Quantize);

impl Program for Quantizer {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Quantize { columns, scaling, .. } = self.0;
        each_row(launch, [Role::Input, Role::Output, Role::OutputScales], |[input, codes, scales], row| {
            for index in 0..scaling.shape([1, columns]).columns {
                let start = index * scaling.length;
                let block = start..columns.min(start + scaling.length);
                // SAFETY: the block and its scale lie inside their operands, and the row is this thread's alone.
                unsafe { scales.store(row, index, &[self.block(input, codes, row, block)]) };
            }
        })
    }
}

impl Quantizer {
    /// Writes the codes of one block of a row, and returns its scale.
    ///
    /// # Safety
    ///
    /// The block must lie inside `input` and `codes`, and nothing else may be using it in `codes`.
    unsafe fn block(&self, input: Plane<'_>, codes: Plane<'_>, row: usize, block: Range<usize>) -> f32 {
        let each_piece = |visit: &mut dyn FnMut(usize, &mut [f32])| {
            let mut values = [0.0; PIECE];
            for piece in pieces(block.clone(), PIECE) {
                // SAFETY: the piece is part of the block.
                unsafe { input.load(row, piece.start, &mut values[..piece.len()]) };
                visit(piece.start, &mut values[..piece.len()]);
            }
        };
        // Magnitudes order as their bits do, with NaN above infinity.
        let mut largest = 0;
        each_piece(&mut |_, values| {
            vectorized!(input.vectors(), _ => for value in values {
                largest = largest.max(value.abs().to_bits());
            })
        });
        let scale = match (self.0.codes, f32::from_bits(largest)) {
            (DataType::S4, largest) if largest.is_finite() => largest / LARGEST_S4,
            (codes, largest) => scale_for(&[largest], codes, DataType::F32),
        };
        each_piece(&mut |column, values| {
            vectorized!(input.vectors(), _ => for value in &mut *values {
                *value = if scale > 0.0 { *value / scale } else { 0.0 };
            });
            // SAFETY: as above, and the piece starts on an even column.
            unsafe {
                match self.0.codes {
                    DataType::S4 => codes.store_bytes(
                        row,
                        column,
                        &vectorized!(input.vectors(), _ => packed(values))[..values.len().div_ceil(2)],
                    ),
                    _ => codes.store(row, column, values),
                }
            }
        });
        scale
    }
}

#[inline(always)]
fn packed(multiples: &[f32]) -> [u8; PIECE / 2] {
    /// Adding it leaves the nearest whole number in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let (mut codes, mut bytes) = ([0; PIECE], [0; PIECE / 2]);
    for (code, multiple) in codes.iter_mut().zip(multiples) {
        *code = (multiple.clamp(-LARGEST_S4, LARGEST_S4) + ROUNDER).to_bits() as u8 & 0xF;
    }
    for (byte, [low, high]) in bytes.iter_mut().zip(codes.as_chunks().0) {
        *byte = low | high << 4;
    }
    bytes
}
