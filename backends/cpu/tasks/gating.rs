//! Applies a gate to rows of gates and ups.

use warpweft::Result;
use warpweft::backend::task::Gating;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::{apply_gate, pieces, split_pairs};
use super::{PIECE, each_row};

pub(super) struct Gater(pub Gating);

impl Program for Gater {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Gating { columns, gate, .. } = self.0;
        let ups = if gate.is_interleaved() { Role::Input } else { Role::Ups };
        each_row(launch, [Role::Output, Role::Input, ups], |[output, gates, ups], row| {
            let (mut pairs, mut results, mut factors) = ([0.0; 2 * PIECE], [0.0; PIECE], [0.0; PIECE]);
            for piece in pieces(0..columns, PIECE) {
                let (results, factors) = (&mut results[..piece.len()], &mut factors[..piece.len()]);
                // SAFETY: the piece lies inside the operands, and the row is this thread's alone.
                unsafe {
                    if gate.is_interleaved() {
                        gates.load(row, 2 * piece.start, &mut pairs[..2 * piece.len()]);
                        split_pairs(&pairs, results, factors);
                    } else {
                        gates.load(row, piece.start, results);
                        ups.load(row, piece.start, factors);
                    }
                    apply_gate(output.vectors(), gate, results, factors);
                    output.store(row, piece.start, results);
                }
            }
        })
    }
}
