//! Quantises one row of floats to s4.

use super::mainloop::pieces;
use super::operand::Operand;

const LARGEST_CODE: f32 = 7.0;
/// A row is read twice in pieces of this even length, so that none needs memory in proportion to K.
const PIECE: usize = 1024;

/// Writes the codes of a row of `length` values in the plain packed layout, and returns its scale.
///
/// # Safety
///
/// The row must lie inside `input` and `codes`, and nothing else may be using it in `codes`.
pub(super) unsafe fn quantize_row(input: Operand<'_>, codes: Operand<'_>, row: usize, length: usize) -> f32 {
    let each_piece = |visit: &mut dyn FnMut(usize, &[f32])| {
        let mut values = [0.0; PIECE];
        for piece in pieces(0..length, PIECE) {
            // SAFETY: the piece is part of the row.
            unsafe { input.load(row, piece.start, &mut values[..piece.len()]) };
            visit(piece.start, &values[..piece.len()]);
        }
    };
    let (mut largest, mut is_finite) = (0.0, true);
    each_piece(&mut |_, values| {
        is_finite &= values.iter().all(|value| value.is_finite());
        largest = values.iter().fold(largest, |largest, value| value.abs().max(largest));
    });
    let scale = if is_finite { largest / LARGEST_CODE } else { f32::NAN };
    let code = |value: &f32| match scale > 0.0 {
        true => (value / scale).clamp(-LARGEST_CODE, LARGEST_CODE).round_ties_even() as i8 as u8 & 0xF,
        false => 0,
    };
    each_piece(&mut |column, values| {
        let bytes =
            Vec::from_iter(values.chunks(2).map(|pair| code(&pair[0]) | pair.get(1).map_or(0, code) << 4));
        // SAFETY: as above, and the piece starts on an even column.
        unsafe { codes.store_packed(row, column, &bytes) };
    });
    scale
}
