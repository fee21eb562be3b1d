//! The codes of the types of 8 bits and fewer: their values, their rounding and their packing.

use std::sync::LazyLock;

use microfloat::{f4e2m1fn, f6e2m3fn, f6e3m2fn, f8e4m3fn, f8e5m2, f8e8m0fnu};

use crate::base::DataType;

/// The ue8m0 that is NaN.
const NAN_SCALE: u8 = 0xFF;

/// The value of each code of a narrow type or of ue8m0. Other types have none, and give NaN.
pub fn values(data_type: DataType) -> &'static [f32; 256] {
    static VALUES: LazyLock<[[f32; 256]; DataType::ALL.len()]> = LazyLock::new(|| {
        let value = |data_type, code| match data_type {
            DataType::E4M3 => f8e4m3fn::from_bits(code).to_f32(),
            DataType::E5M2 => f8e5m2::from_bits(code).to_f32(),
            DataType::E3M2 => f6e3m2fn::from_bits(code).to_f32(),
            DataType::E2M3 => f6e2m3fn::from_bits(code).to_f32(),
            DataType::E2M1 => f4e2m1fn::from_bits(code).to_f32(),
            DataType::UE8M0 => f8e8m0fnu::from_bits(code).to_f32(),
            _ => f32::NAN,
        };
        DataType::ALL.map(|data_type| std::array::from_fn(|code| value(data_type, code as u8)))
    });
    &VALUES[data_type as usize]
}

pub(crate) fn decode(data_type: DataType, code: u8) -> f32 {
    values(data_type)[usize::from(code)]
}

/// The largest finite value of a narrow type.
pub(crate) fn largest(data_type: DataType) -> f32 {
    match data_type {
        DataType::E4M3 => f8e4m3fn::MAX.to_f32(),
        DataType::E5M2 => f8e5m2::MAX.to_f32(),
        DataType::E3M2 => f6e3m2fn::MAX.to_f32(),
        DataType::E2M3 => f6e2m3fn::MAX.to_f32(),
        _ => f4e2m1fn::MAX.to_f32(),
    }
}

/// The nearest code of a narrow type, ties to even, saturating. A type with no NaN takes that for
/// its largest value. A ue8m0 is the least that is no smaller than the value's size, or the largest.
pub fn encode(data_type: DataType, value: f32) -> u8 {
    let limit = largest(data_type);
    let (clamped, number) =
        (value.clamp(-limit, limit), if value < limit { value.max(-limit) } else { limit });
    match data_type {
        DataType::E4M3 => f8e4m3fn::from_f32(clamped).to_bits(),
        DataType::E5M2 => f8e5m2::from_f32(clamped).to_bits(),
        DataType::E3M2 => f6e3m2fn::from_f32(number).to_bits(),
        DataType::E2M3 => f6e2m3fn::from_f32(number).to_bits(),
        DataType::E2M1 => f4e2m1fn::from_f32(number).to_bits(),
        _ if value.is_nan() => NAN_SCALE,
        _ => values(DataType::UE8M0)[..usize::from(NAN_SCALE) - 1]
            .partition_point(|&scale| scale < value.abs()) as u8,
    }
}

/// The scale, as a value of `scale_type`, that brings a block to the range of a narrow type.
pub fn scale_for<'a>(
    block: impl IntoIterator<Item = &'a f32>,
    data_type: DataType,
    scale_type: DataType,
) -> f32 {
    // Sizes order as their bits do, with NaN above infinity.
    let size = f32::from_bits(block.into_iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let scale = if size.is_finite() { size / largest(data_type) } else { f32::NAN };
    if scale_type == DataType::F32 { scale } else { decode(scale_type, encode(scale_type, scale)) }
}

/// A value in units of its scale, or 0 if that is 0 or NaN.
pub(crate) fn divided(value: f32, scale: f32) -> f32 {
    if scale > 0.0 { value / scale } else { 0.0 }
}

/// Code number `index` of packed bytes, of a type of 8 bits or fewer. It must lie within them.
pub fn code_at(bytes: &[u8], data_type: DataType, index: usize) -> u8 {
    let (bits, [first, last], shift) = locate(data_type, index);
    (u16::from_le_bytes([bytes[first], bytes[last]]) >> shift & ((1 << bits) - 1)) as u8
}

/// Replaces the code that [`code_at`] gives, and no other bit.
pub fn set_code(bytes: &mut [u8], data_type: DataType, index: usize, code: u8) {
    let (_, [first, last], shift) = locate(data_type, index);
    let [low, high] = (u16::from(code ^ code_at(bytes, data_type, index)) << shift).to_le_bytes();
    bytes[first] ^= low;
    bytes[last] ^= high;
}

/// A code's width, its first and last byte, and its lowest bit in the first.
fn locate(data_type: DataType, index: usize) -> (usize, [usize; 2], u64) {
    let (bits, start) = (data_type.bits(), index as u64 * data_type.bits() as u64);
    (bits, [start, start + bits as u64 - 1].map(|bit| (bit / 8) as usize), start % 8)
}
