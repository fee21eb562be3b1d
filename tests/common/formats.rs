//! Formats of weights for tests that go through every kind of code.

use warpweft::quant::{Codes, WeightFormat, Zeros};

/// A format of these codes with groups of `size`, as far as they allow those and these zeros.
pub fn nearest_format(codes: Codes, size: usize, zeros: Zeros) -> WeightFormat {
    let (size, zeros) = match codes {
        Codes::Int3 | Codes::Int6 => (16, Zeros::Symmetric),
        Codes::Int5 => (32, zeros),
        Codes::Integers | Codes::Int2 | Codes::Int8 => (size, zeros),
        _ => (size, Zeros::Symmetric),
    };
    WeightFormat::grouped(size).with_codes(codes).with_zeros(zeros)
}
