//! How far a right result may lie from the reference. `docs/numerics.md` explains each term.

use half::{bf16, f16};

use super::narrow;
use super::panel::{Aligned, Dot, Magnitude};
use crate::base::DataType;

/// The largest relative error of one rounding to f32.
pub(super) const UNIT: f64 = f32::EPSILON as f64 / 2.0;
/// f32 holds every integer up to this.
const EXACT_INTEGERS: f64 = 1.0 / UNIT;
/// GPUs may flush anything smaller to zero.
pub(super) const FLUSHED: f64 = f32::MIN_POSITIVE as f64;
/// A tensor core aligns this many products to the largest, and each may lose a unit of it.
const ALIGNED_PRODUCTS: f64 = 16.0;
/// One rounding for turning an integer sum into an f32, and one for each of its two scales.
pub(super) const DEQUANTISING_UNITS: f64 = 3.0;
/// A shader's division may be off by two and a half units in the last place.
pub(super) const DIVISION: f64 = 5.0 * UNIT;
/// Hopper's fp8 tensor cores drop what lies below this part of the largest term that they add.
pub(super) const FP8_UNIT: f64 = 1.0 / (1 << 13) as f64;

/// The true value of an element, and how far f32 arithmetic may have moved it before the output's
/// last rounding. With no slack, only one result is right.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub value: f64,
    pub slack: f64,
}

/// Whether the products are all multiples of one power of two, and few enough of it that they add
/// up exactly in f32, in whatever order.
pub(super) fn sums_exactly(row: Magnitude, column: Magnitude) -> bool {
    let grain = row.grain * column.grain;
    grain >= FLUSHED && row.norm * column.norm <= EXACT_INTEGERS * grain
}

/// The largest power of two that divides a finite number. Every one divides 0.
pub(super) fn grain(value: f64) -> f64 {
    let zeros = (value.to_bits() | 1 << (f64::MANTISSA_DIGITS - 1)).trailing_zeros();
    if value == 0.0 { f64::INFINITY } else { binade(value) * f64::EPSILON * (1u64 << zeros) as f64 }
}

/// The largest power of two that is no larger than a number's size.
fn binade(value: f64) -> f64 {
    f64::from_bits(value.to_bits() & f64::INFINITY.to_bits())
}

pub(super) fn is_power_of_two(value: f64) -> bool {
    value.abs() == binade(value)
}

/// Whether f32 holds a number as it is.
fn survives(term: f64) -> bool {
    term == 0.0 || (term.abs() >= FLUSHED && f64::from(term as f32) == term)
}

/// The error of adding `depth` products in f32, given the product of the two vectors' norms.
pub(super) fn accumulation(path: f64, norms: f64, depth: usize) -> f64 {
    let depth = depth as f64;
    UNIT * (path + (depth.sqrt() + ALIGNED_PRODUCTS) * norms) + depth * FLUSHED
}

impl Estimate {
    /// Any result is right.
    pub const OPEN: Self = Self { value: 0.0, slack: f64::INFINITY };

    pub fn exactly(value: f64) -> Self {
        Self { value, slack: 0.0 }
    }

    /// A dot product as f32 accumulates it.
    pub fn of_dot(dot: Dot, row: Magnitude, column: Magnitude, depth: usize) -> Self {
        match sums_exactly(row, column) {
            true => Self::exactly(dot.sum),
            false => Self { value: dot.sum, slack: accumulation(dot.path, row.norm * column.norm, depth) },
        }
    }

    /// [`Self::of_dot`] for narrow floats, whose blocks are scaled, and whose tensor cores may drop
    /// up to [`FP8_UNIT`] of `aligned`.
    pub fn of_narrow_dot(
        dot: Dot,
        aligned: Aligned,
        row: Magnitude,
        column: Magnitude,
        depth: usize,
    ) -> Self {
        let norms = row.norm * column.norm;
        if sums_exactly(row, column) && FP8_UNIT * aligned.peak <= row.grain * column.grain {
            return Self::exactly(dot.sum);
        }
        let slack = accumulation(dot.path, norms, depth)
            + DEQUANTISING_UNITS * UNIT * norms
            + FP8_UNIT * aligned.total;
        Self { value: dot.sum, slack }
    }

    /// The least estimate that holds both.
    pub fn or(self, other: Self) -> Self {
        let low = (self.value - self.slack).min(other.value - other.slack);
        let high = (self.value + self.slack).max(other.value + other.slack);
        if self.value.is_finite() {
            Self { value: (low + high) / 2.0, slack: (high - low) / 2.0 }
        } else {
            self
        }
    }

    /// An exact integer sum, turned into an f32 and multiplied by two scales in any order.
    pub fn dequantised(self, scales: [f64; 2]) -> Self {
        let value = self.value * scales[0] * scales[1];
        let only_shifts = scales.into_iter().all(is_power_of_two);
        match !value.is_finite() || (only_shifts && survives(value)) {
            true => Self::exactly(value),
            false => Self { value, slack: DEQUANTISING_UNITS * UNIT * value.abs() + FLUSHED },
        }
    }

    /// `alpha * self + addend`, where `addend` is beta times C.
    pub fn scaled(self, alpha: f64, addend: f64) -> Self {
        let product = alpha * self.value;
        let value = product + addend;
        if !value.is_finite() || (self.slack == 0.0 && [product, addend, value].into_iter().all(survives)) {
            return Self::exactly(value);
        }
        let roundings = UNIT * (product.abs() + addend.abs() + value.abs());
        Self { value, slack: alpha.abs() * self.slack + roundings + FLUSHED }
    }

    /// The f32 product of two.
    pub fn times(self, other: Self) -> Self {
        if self.slack + other.slack == f64::INFINITY {
            return Self::OPEN;
        }
        let Self { value, slack } = self.scaled(other.value, 0.0);
        let spread = other.slack * (self.value.abs() + self.slack);
        match value.is_finite() {
            true => Self { value, slack: slack + spread },
            // A factor that may be 0, or of either sign, leaves its product with an infinity open.
            false if self.value.abs() <= self.slack || other.value.abs() <= other.slack => Self::OPEN,
            false => Self::exactly(value),
        }
    }

    /// What is known of it once it has been stored in this type.
    pub fn stored_as(self, data_type: DataType) -> Self {
        let size = self.value.abs() + self.slack;
        match (self.slack == 0.0, round(size, data_type).is_finite()) {
            (true, _) => Self::exactly(round(self.value, data_type)),
            (false, true) => Self { slack: self.slack + half_ulp(size, data_type), ..self },
            (false, false) => Self::OPEN,
        }
    }

    /// Compares a result of type `output`.
    pub fn judge(self, found: f64, output: DataType) -> Verdict {
        let (expected, bound) = match self.slack == 0.0 {
            true => (round(self.value, output), 0.0),
            false => (self.value, self.slack + half_ulp(self.value.abs() + self.slack, output)),
        };
        let overflows = || round(self.value + self.slack.copysign(found), output) == found;
        let agrees = found == expected
            || self.slack == f64::INFINITY
            || (found.is_nan() && expected.is_nan())
            || (found.is_infinite() && overflows());
        let error = if agrees { 0.0 } else { (found - expected).abs() };
        Verdict { expected, bound, error: if error.is_nan() { f64::INFINITY } else { error } }
    }
}

pub(super) struct Verdict {
    pub expected: f64,
    pub bound: f64,
    pub error: f64,
}

/// The largest relative error of rounding a normal number to this type.
pub(super) fn relative_rounding(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::EPSILON.to_f64_const() / 2.0,
        DataType::BF16 => bf16::EPSILON.to_f64_const() / 2.0,
        DataType::F32 => UNIT,
        DataType::I32 | DataType::S4 => 0.0,
        _ => 0.5 / f64::from(1 << narrow::mantissa_bits(data_type)),
    }
}

/// The largest error of rounding a number of this size, subnormals included.
pub(super) fn half_ulp(size: f64, data_type: DataType) -> f64 {
    let least_normal = match data_type {
        DataType::F16 => f16::MIN_POSITIVE.to_f64_const(),
        _ if data_type.is_narrow() => narrow::values(data_type)[1 << narrow::mantissa_bits(data_type)],
        _ => FLUSHED,
    };
    binade(size.max(least_normal)) * relative_rounding(data_type)
}

/// Rounds a number within a float type's range to it, without passing through f32.
pub(super) fn round_once(value: f64, data_type: DataType) -> f64 {
    // The last place of this f64 is the type's, so adding it rounds there, to even.
    let shifter = 3.0 / f64::EPSILON * half_ulp(value.abs(), data_type);
    value + shifter - shifter
}

fn round(value: f64, data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::from_f32(value as f32).into(),
        DataType::BF16 => bf16::from_f32(value as f32).into(),
        DataType::F32 => (value as f32).into(),
        DataType::I32 | DataType::S4 => value,
        _ => narrow::round(value, data_type),
    }
}
