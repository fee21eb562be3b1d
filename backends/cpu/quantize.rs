//! Quantises one row of floats to s4.

const LARGEST_CODE: f32 = 7.0;

/// The row's scale, and its codes in the plain packed layout.
pub(super) fn quantize(row: &[f32]) -> (f32, Vec<u8>) {
    let scale = match row.iter().all(|value| value.is_finite()) {
        true => row.iter().fold(0.0, |largest, value| value.abs().max(largest)) / LARGEST_CODE,
        false => f32::NAN,
    };
    let code = |value: &f32| match scale > 0.0 {
        true => (value / scale).clamp(-LARGEST_CODE, LARGEST_CODE).round_ties_even() as i8 as u8 & 0xF,
        false => 0,
    };
    (scale, row.chunks(2).map(|pair| code(&pair[0]) | pair.get(1).map_or(0, code) << 4).collect())
}
