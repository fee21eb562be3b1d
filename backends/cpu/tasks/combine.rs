//! Adds up each token's experts.

use warpweft::Result;
use warpweft::backend::task::Combine;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::{Plane, Vectors, add_multiple, pieces, vectorized};
use super::{PIECE, each_checked_row, operand};

pub(super) struct Combiner(pub Combine);

impl Program for Combiner {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Combine { columns, top, experts, accumulates, .. } = self.0;
        let optional = |role| launch.operand(0, role).map(|operand| Plane::of(&operand, 0)).transpose();
        let places = optional(Role::Places)?;
        let addend = optional(if accumulates { Role::Output } else { Role::Addend })?;
        let height = operand(launch, Role::Input).shape.rows;
        let roles = [Role::Output, Role::Input, Role::Ids, Role::Shares];
        // SAFETY: each slot and each row that is read lies inside its operand, and the token is this thread's alone.
        each_checked_row(launch, roles, Combine::refusal, |[output, input, ids, shares], token| unsafe {
            let term = |slot| {
                experts.place_of(ids.integer(token, slot))?;
                let row = places.map_or(Some(token * top + slot), |places| places.position(token, slot));
                Some((input, row.filter(|&row| row < height)?, shares.element(token, slot)))
            };
            let terms =
                Vec::from_iter((0..top).filter_map(term).chain(addend.map(|addend| (addend, token, 1.0))));
            for piece in pieces(0..columns, PIECE) {
                let (sums, values) = (&mut [0.0; PIECE][..piece.len()], &mut [0.0; PIECE][..piece.len()]);
                for &(source, row, share) in &terms {
                    source.load(row, piece.start, values);
                    vectorized!(output.vectors(), _ => add_multiple(sums, share, values));
                }
                output.store(token, piece.start, sums);
            }
            (0..top).all(|slot| experts.allows(ids.integer(token, slot)))
        })
    }
}
