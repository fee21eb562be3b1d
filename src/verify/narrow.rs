//! The narrow types as the OCP's specifications define them, and the check of a narrow D.

use std::sync::LazyLock;

use super::bound::{DIVISION, Estimate, FLUSHED, Verdict, is_power_of_two};
use super::host::HostMatrix;
use super::report::Report;
use crate::base::DataType;

const SCALE_BIAS: i32 = 127;

/// The bits after a narrow type's point. Other types have none.
pub(super) fn mantissa_bits(data_type: DataType) -> usize {
    match data_type {
        DataType::E4M3 | DataType::E2M3 => 3,
        DataType::E5M2 | DataType::E3M2 => 2,
        DataType::E2M1 => 1,
        _ => 0,
    }
}

fn value_of(data_type: DataType, code: usize) -> f64 {
    let (size_bits, mantissa_bits) = (data_type.bits() - 1, mantissa_bits(data_type));
    let (size, bias) = (code % (1 << size_bits), (1 << (size_bits - mantissa_bits - 1)) - 1);
    let (exponent, fraction) = (size >> mantissa_bits, (size as f64 / f64::from(1 << mantissa_bits)).fract());
    let size = match (data_type, size) {
        (DataType::UE8M0, _) if code == 0xFF => return f64::NAN,
        (DataType::UE8M0, _) => return 2f64.powi(code as i32 - SCALE_BIAS),
        (DataType::E4M3, 0x7F) | (DataType::E5M2, 0x7D..) => f64::NAN,
        (DataType::E5M2, 0x7C) => f64::INFINITY,
        _ if exponent == 0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent as i32 - bias),
    };
    if code >> size_bits == 0 { size } else { -size }
}

/// The value of each code of a narrow type or of ue8m0.
pub(super) fn values(data_type: DataType) -> &'static [f64] {
    static VALUES: LazyLock<[Vec<f64>; DataType::ALL.len()]> = LazyLock::new(|| {
        DataType::ALL.map(|data_type| match data_type.is_narrow() || data_type == DataType::UE8M0 {
            true => (0..1 << data_type.bits()).map(|code| value_of(data_type, code)).collect(),
            false => Vec::new(),
        })
    });
    &VALUES[data_type as usize]
}

/// The finite values that are not negative, which rise with their codes.
fn sizes(data_type: DataType) -> &'static [f64] {
    let values = values(data_type);
    &values[..values.partition_point(|value| value.is_finite() && value.is_sign_positive())]
}

pub(super) fn largest(data_type: DataType) -> f64 {
    sizes(data_type).last().copied().unwrap_or(0.0)
}

/// The code that a number rounds to: up for ue8m0, and otherwise to nearest and even. It saturates.
pub(super) fn code_of(data_type: DataType, number: f64) -> usize {
    let (sizes, size) = (sizes(data_type), number.abs());
    let above = sizes.partition_point(|&value| value < size).min(sizes.len() - 1);
    if data_type == DataType::UE8M0 {
        return above;
    }
    let below = above.saturating_sub(1);
    let middle = (sizes[below] + sizes[above]) / 2.0;
    let code = if size < middle || size == middle && below % 2 == 0 { below } else { above };
    code | usize::from(number < 0.0) << (data_type.bits() - 1)
}

/// A number as a type of 8 bits or fewer holds it. An f32 is taken as it is.
pub(super) fn round(number: f64, data_type: DataType) -> f64 {
    match data_type {
        DataType::F32 => number,
        _ if !number.is_nan() => values(data_type)[code_of(data_type, number)],
        _ if data_type.bits() == 8 => f64::NAN,
        _ => largest(data_type),
    }
}

/// Accepts whatever a number between the two ends rounds to.
fn judge(ends: [f64; 2], found: f64, data_type: DataType) -> Verdict {
    let [low, high] = ends.map(|end| round(end, data_type));
    let expected = (low + high) / 2.0;
    let error = if found.is_nan() && expected.is_nan() { 0.0 } else { (found - expected).abs() };
    let bound = if expected.is_nan() { 0.0 } else { (high - low) / 2.0 };
    Verdict { expected, bound, error: if error.is_nan() { f64::INFINITY } else { error } }
}

/// The ends of an estimate over a positive divisor, which is exact only if it is a power of two.
fn quotient(Estimate { value, slack }: Estimate, divisor: f64) -> [f64; 2] {
    let slack = slack + if is_power_of_two(divisor) { 0.0 } else { DIVISION * (value.abs() + slack) };
    [value - slack, value + slack].map(|end| end / divisor)
}

/// The ends of what a block's scale may be before it is rounded.
fn unrounded_scale(block: &[Estimate], output: DataType) -> [f64; 2] {
    if block.iter().any(|estimate| !(estimate.value as f32).is_finite()) {
        return [f64::NAN; 2];
    }
    let peak = |sign: f64| block.iter().map(|it| it.value.abs() + sign * it.slack).fold(0.0, f64::max);
    let [low, high] = [-1.0, 1.0].map(|sign| peak(sign) * (1.0 + sign * DIVISION) / largest(output));
    [if low < FLUSHED { 0.0 } else { low }, if high > 0.0 { high.max(FLUSHED) } else { 0.0 }]
}

/// Compares whole blocks of a row of a narrow D, whose first element is at `[group, batch, row, column]`.
///
/// A scale counts as the column that lies its number past the `n` of the elements.
pub(super) fn compare(d: &HostMatrix, place: [usize; 4], n: usize, estimates: &[Estimate]) -> Report {
    let ([group, batch, row, first], output, mut report) = (place, d.data_type(), Report::empty());
    let elements = d.unscaled().line([batch, row, first], estimates.len());
    let length = d.scales().map_or(estimates.len().max(1), |(_, scaling)| scaling.length);
    for (block, start) in estimates.chunks(length).zip((first..).step_by(length)) {
        let mut scale = 1.0;
        if let Some((scales, _)) = d.scales() {
            scale = scales.element([batch, row, start / length]);
            let verdict = judge(unrounded_scale(block, output), scale, scales.data_type());
            report.record([group, batch, row, n + start / length], scale, verdict);
        }
        for (&estimate, column) in block.iter().zip(start..) {
            let ends = match scale {
                _ if scale == 0.0 || estimate.value == 0.0 && estimate.slack == 0.0 && scale > 0.0 => {
                    [0.0; 2]
                }
                _ if scale >= FLUSHED => quotient(estimate, scale),
                // Without a usable scale, the elements may be anything.
                _ => continue,
            };
            let found = elements[column - first];
            report.record([group, batch, row, column], found, judge(ends, found, output));
        }
    }
    report
}
