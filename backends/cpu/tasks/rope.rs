//! Rotary embedding.

use warpweft::backend::task::Rope;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{Pairing, Result};

use super::super::runtime::{Vectors, pieces, sine_and_cosine, vectorized};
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
                    // Where the two halves of `values` lie in the row.
                    let starts = match pairing {
                        Pairing::Halves => [piece.start, pairs + piece.start],
                        _ => [2 * piece.start, 2 * piece.start + count],
                    };
                    // SAFETY: the pairs lie inside the operands, and the row is this thread's alone.
                    unsafe {
                        let position = positions.integer(row, 0) as f32;
                        frequencies.load(0, piece.start, &mut rates[..count]);
                        values
                            .chunks_mut(count)
                            .zip(starts)
                            .for_each(|(half, start)| x.load(row, start, half));
                        vectorized!(x.vectors(), _ => turn_pairs(values, pairing, position, &rates));
                        values.chunks(count).zip(starts).for_each(|(half, start)| x.store(row, start, half));
                    }
                }
            },
        )
    }
}

#[inline(always)]
fn turn_pairs(values: &mut [f32], pairing: Pairing, position: f32, rates: &[f32]) {
    if pairing == Pairing::Halves {
        let (firsts, seconds) = values.split_at_mut(values.len() / 2);
        for ((u, v), rate) in firsts.iter_mut().zip(seconds).zip(rates) {
            [*u, *v] = turned([*u, *v], position * rate);
        }
    } else {
        for (pair, rate) in values.as_chunks_mut().0.iter_mut().zip(rates) {
            *pair = turned(*pair, position * rate);
        }
    }
}

#[inline(always)]
fn turned([u, v]: [f32; 2], angle: f32) -> [f32; 2] {
    let (sine, cosine) = sine_and_cosine(angle);
    [u * cosine - v * sine, u * sine + v * cosine]
}
