//! Applies a gate to rows of gates and ups.

use warpweft::Result;
use warpweft::backend::task::Gating;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::{gated, pieces};
use super::{PIECE, each_row};

pub(super) struct Gater(pub Gating);

impl Program for Gater {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Gating { columns, gate, .. } = self.0;
        let ups = if gate.is_interleaved() { Role::Input } else { Role::Ups };
        each_row(launch, [Role::Output, Role::Input, ups], |[output, gates, ups], row| {
            let (mut both, mut results) = ([0.0; 2 * PIECE], [0.0; PIECE]);
            for piece in pieces(0..columns, PIECE) {
                let (both, results) = (&mut both[..2 * piece.len()], &mut results[..piece.len()]);
                // SAFETY: the piece lies inside the operands, and the row is this thread's alone.
                unsafe {
                    // The steps from gate to gate, and from a gate to its up.
                    let (next, partner) = if gate.is_interleaved() {
                        gates.load(row, 2 * piece.start, both);
                        (2, 1)
                    } else {
                        gates.load(row, piece.start, &mut both[..piece.len()]);
                        ups.load(row, piece.start, &mut both[piece.len()..]);
                        (1, piece.len())
                    };
                    for (at, result) in (0..).step_by(next).zip(&mut *results) {
                        *result = gated(gate, both[at], both[at + partner]);
                    }
                    output.store(row, piece.start, results);
                }
            }
        })
    }
}
