//! RMSNorm: one sweep of a row for its squares, and another for the result.

use warpweft::Result;
use warpweft::backend::task::Norm;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::{LANES, Vectors, add_multiple, pieces, vectorized};
use super::{PIECE, each_row};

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
                            vectorized!(input.vectors(), _ => add_multiple(values, 1.0, addends));
                            source.store(row, piece.start, values);
                        }
                        source.load(row, piece.start, values);
                        squares += vectorized!(input.vectors(), _ => sum_of_squares(values));
                    }
                    let factor = (squares / columns as f32 + epsilon).sqrt().recip();
                    for piece in pieces(0..columns, PIECE) {
                        let (values, factors) = (&mut values[..piece.len()], &mut others[..piece.len()]);
                        source.load(row, piece.start, values);
                        gains.load(0, piece.start, factors);
                        vectorized!(input.vectors(), _ => for (value, gain) in values.iter_mut().zip(factors) {
                            *value = *value * factor * *gain;
                        });
                        output.store(row, piece.start, values);
                    }
                }
            },
        )
    }
}

#[inline(always)]
fn sum_of_squares(values: &[f32]) -> f32 {
    let ((spans, rest), mut sums) = (values.as_chunks::<LANES>(), [0.0; LANES]);
    for span in spans {
        sums.iter_mut().zip(span).for_each(|(sum, value)| *sum += value * value);
    }
    sums.into_iter().chain(rest.iter().map(|value| value * value)).sum()
}
