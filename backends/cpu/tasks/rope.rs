//! Rotary embedding.

use warpweft::backend::task::Rope;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{Pairing, Result};

use super::super::runtime::pieces;
use super::each_row;

/// The pairs that are turned at once: those of a usual head.
const PAIRS: usize = 64;

pub(super) struct Rotator(pub Rope);

impl Program for Rotator {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Rope { pairs, pairing, .. } = self.0;
        each_row(
            launch,
            [Role::Output, Role::Frequencies, Role::Positions],
            |[x, frequencies, positions], row| {
                let (mut values, mut rates) = ([0.0; 2 * PAIRS], [0.0; PAIRS]);
                for piece in pieces(0..pairs, PAIRS) {
                    let (values, count) = (&mut values[..2 * piece.len()], piece.len());
                    // Where the two halves of `values` lie in the row, and the steps from pair to pair and within one.
                    let (starts, next, partner) = match pairing {
                        Pairing::Halves => ([piece.start, pairs + piece.start], 1, count),
                        _ => ([2 * piece.start, 2 * piece.start + count], 2, 1),
                    };
                    // SAFETY: the pairs lie inside the operands, and the row is this thread's alone.
                    unsafe {
                        let position = positions.integer(row, 0) as f32;
                        frequencies.load(0, piece.start, &mut rates[..count]);
                        values
                            .chunks_mut(count)
                            .zip(starts)
                            .for_each(|(half, start)| x.load(row, start, half));
                        for (at, rate) in (0..).step_by(next).zip(&rates[..count]) {
                            let ((sine, cosine), u, v) =
                                ((position * rate).sin_cos(), values[at], values[at + partner]);
                            (values[at], values[at + partner]) =
                                (u * cosine - v * sine, u * sine + v * cosine);
                        }
                        values.chunks(count).zip(starts).for_each(|(half, start)| x.store(row, start, half));
                    }
                }
            },
        )
    }
}
