//! Decodes the rows of weights that a list names.

use warpweft::Result;
use warpweft::backend::task::{Gather, Lookup};
use warpweft::backend::{Launch, Program, Role};

use super::super::gemm::Decoder;
use super::super::runtime::{Plane, pieces};
use super::{PIECE, each_checked_row, operand};

pub(super) struct Reader(pub Lookup);

impl Program for Reader {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (Lookup { columns, format, scale, .. }, height) =
            (self.0, operand(launch, Role::Input).shape.rows);
        let bands = launch.operand(0, Role::WeightScales).map(|bands| Plane::of(&bands, 0)).transpose()?;
        let (packing, roles) = (self.0.layout().zip(bands), [Role::Output, Role::Input, Role::Rows]);
        // SAFETY: a row that is read lies inside the weights, and the one that is written is this thread's alone.
        each_checked_row(launch, roles, Gather::refusal, |[output, codes, rows], row| unsafe {
            let (named, mut values) = (rows.position(row, 0), [0.0; PIECE]);
            let decoder = packing.map(|(layout, bands)| Decoder {
                format,
                layout,
                codes: codes.transposed(),
                bands,
                order: None,
            });
            for piece in pieces(0..columns, PIECE) {
                let values = &mut values[..piece.len()];
                match (named.filter(|&source| source < height), decoder) {
                    (Some(source), Some(decoder)) => decoder.load_line(source, piece.start, values),
                    (Some(source), None) => codes.load(source, piece.start, values),
                    (None, _) => values.fill(0.0),
                }
                values.iter_mut().for_each(|value| *value *= scale);
                output.store(row, piece.start, values);
            }
            named.is_none_or(|source| source < height)
        })
    }
}
