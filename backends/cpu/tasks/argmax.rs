//! Finds the largest value of each row.

use std::iter::once;

use warpweft::Result;
use warpweft::backend::task::Argmax;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::pieces;
use super::{PIECE, each_row};

pub(super) struct Finder(pub Argmax);

impl Program for Finder {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        each_row(launch, [Role::Input, Role::Output], |[input, output], row| {
            let (mut values, mut largest, mut place) = ([0.0; PIECE], f32::NEG_INFINITY, 0);
            for piece in pieces(0..self.0.columns, PIECE) {
                // SAFETY: the piece lies inside the input.
                unsafe { input.load(row, piece.start, &mut values[..piece.len()]) };
                for (column, &value) in piece.zip(&values) {
                    if value > largest || value.is_nan() {
                        (largest, place) = (value, column as i32);
                    }
                }
            }
            let found = [if largest.is_nan() { -1 } else { place }];
            // SAFETY: the row is this thread's alone.
            unsafe { output.store_integers(once((row, &found[..])), 0) };
        })
    }
}
