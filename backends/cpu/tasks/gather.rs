//! Copies the rows that a list names.

use warpweft::Result;
use warpweft::backend::task::Gather;
use warpweft::backend::{Launch, Program, Role};

use super::super::runtime::pieces;
use super::{PIECE, each_checked_row, operand};

pub(super) struct Gatherer(pub Gather);

impl Program for Gatherer {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (Gather { columns, data_type, .. }, height) = (self.0, operand(launch, Role::Input).shape.rows);
        let roles = [Role::Output, Role::Input, Role::Rows];
        // SAFETY: a row that is read lies inside the input, and the one that is written is this thread's alone.
        each_checked_row(launch, roles, Gather::refusal, |[output, input, rows], row| unsafe {
            let named = rows.position(row, 0);
            match named.filter(|&source| source < height) {
                Some(source) => {
                    output.store_bytes(row, 0, input.bytes(source, 0, columns * data_type.bits() / 8))
                }
                None => pieces(0..columns, PIECE)
                    .for_each(|piece| output.store(row, piece.start, &[0.0; PIECE][..piece.len()])),
            }
            named.is_none_or(|source| source < height)
        })
    }
}
