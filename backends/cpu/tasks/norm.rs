//! RMSNorm: one sweep of a row for its squares, and another for the result.

use warpweft::Result;
use warpweft::backend::task::Norm;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::pieces;
use super::{PIECE, each_row};

/// Independent sums, enough to hide the latency of an addition.
const LANES: usize = 16;

pub(super) struct Normalizer(pub Norm);

impl Program for Normalizer {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Norm { columns, epsilon, residual, .. } = self.0;
        let source = if residual.is_some() { Role::Residual } else { Role::Input };
        each_row(
            launch,
            [Role::Input, source, Role::Gains, Role::Output],
            |[input, source, gains, output], row| {
                let (mut values, mut others, mut squares) = ([0.0; PIECE], [0.0; PIECE], 0.0);
                // SAFETY: every piece lies inside the operands, and the row is this thread's alone.
                unsafe {
                    for piece in pieces(0..columns, PIECE) {
                        let (values, addends) = (&mut values[..piece.len()], &mut others[..piece.len()]);
                        if residual.is_some() {
                            source.load(row, piece.start, values);
                            input.load(row, piece.start, addends);
                            values.iter_mut().zip(addends).for_each(|(value, addend)| *value += *addend);
                            source.store(row, piece.start, values);
                        }
                        source.load(row, piece.start, values);
                        squares += sum_of_squares(values);
                    }
                    let factor = (squares / columns as f32 + epsilon).sqrt().recip();
                    for piece in pieces(0..columns, PIECE) {
                        let (values, factors) = (&mut values[..piece.len()], &mut others[..piece.len()]);
                        source.load(row, piece.start, values);
                        gains.load(0, piece.start, factors);
                        values
                            .iter_mut()
                            .zip(factors)
                            .for_each(|(value, gain)| *value = *value * factor * *gain);
                        output.store(row, piece.start, values);
                    }
                }
            },
        )
    }
}

fn sum_of_squares(values: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for chunk in values.chunks(LANES) {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value);
    }
    sums.iter().sum()
}
