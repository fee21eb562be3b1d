//! How far a right result may lie from the reference. `docs/numerics.md` explains each term.

use half::{bf16, f16};

use super::panel::{Dot, Magnitude};
use crate::element::DataType;

/// The largest relative error of one rounding to f32.
pub(super) const UNIT: f64 = f32::EPSILON as f64 / 2.0;
/// f32 holds every integer up to this.
const EXACT_INTEGERS: f64 = 1.0 / UNIT;
/// GPUs may flush anything smaller to zero.
const FLUSHED: f64 = f32::MIN_POSITIVE as f64;
/// A tensor core aligns this many products to the largest, and each may lose a unit of it.
const ALIGNED_PRODUCTS: f64 = 16.0;
/// The units lost in softmax's two approximate exponentials, its division and its rescaling.
const SOFTMAX_UNITS: f64 = 32.0;

/// The true value of an element, and how far f32 arithmetic may have moved it before the output's
/// last rounding. With no slack, only one result is right.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub value: f64,
    pub slack: f64,
}

/// Whether products of integers add up exactly in f32, in whatever order.
pub(super) fn sums_exactly(row: Magnitude, column: Magnitude) -> bool {
    row.integral && column.integral && row.norm * column.norm <= EXACT_INTEGERS
}

/// The error of adding `depth` products in f32, given the product of the two vectors' norms.
pub(super) fn accumulation(path: f64, norms: f64, depth: usize) -> f64 {
    let depth = depth as f64;
    UNIT * (path + (depth.sqrt() + ALIGNED_PRODUCTS) * norms) + depth * FLUSHED
}

impl Estimate {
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

    /// `alpha * self + addend`, where `addend` is beta times C.
    pub fn scaled(self, alpha: f64, addend: f64) -> Self {
        let product = alpha * self.value;
        let value = product + addend;
        let survives = |term: f64| term == 0.0 || (term.abs() >= FLUSHED && f64::from(term as f32) == term);
        if !value.is_finite() || (self.slack == 0.0 && [product, addend, value].into_iter().all(survives)) {
            return Self::exactly(value);
        }
        let roundings = UNIT * (product.abs() + addend.abs() + value.abs());
        Self { value, slack: alpha.abs() * self.slack + roundings + FLUSHED }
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

/// Turns a row of logits into probabilities.
pub(super) fn softmax(row: &mut [Estimate], output: DataType) {
    if row.iter().any(|logit| logit.value.is_nan() || logit.value == f64::INFINITY) {
        // Such a row has no softmax. A NaN must show, and the rest may be anything.
        for logit in row {
            *logit =
                Estimate { value: f64::NAN, slack: if logit.value.is_nan() { 0.0 } else { f64::INFINITY } };
        }
        return;
    }
    let maximum = row.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    let drift = |logit: &Estimate| {
        logit.slack + UNIT * (2.0 * (logit.value.abs() + maximum.abs()) + 4.0 * (maximum - logit.value))
    };
    let is_visible = |logit: &Estimate| logit.value != f64::NEG_INFINITY;
    let (mut total, mut total_drift) = (0.0, 0.0);
    for logit in row.iter().filter(|logit| is_visible(logit)) {
        let weight = (logit.value - maximum).exp();
        total += weight;
        total_drift += weight * drift(logit);
    }
    let shared_drift = total_drift / total + softmax_arithmetic(row.len());
    for logit in row {
        if !is_visible(logit) {
            *logit = Estimate::exactly(0.0);
            continue;
        }
        let exponent = logit.value - maximum;
        let value = exponent.exp() / total;
        let highest = ((exponent + drift(logit) + shared_drift).exp() / total).min(2.0);
        let first_rounding = highest * relative_rounding(output) + half_ulp(0.0, output);
        *logit = Estimate { value, slack: highest - value + first_rounding + FLUSHED };
    }
}

/// The relative error that f32 arithmetic leaves in a softmax of exact logits.
pub(super) fn softmax_arithmetic(columns: usize) -> f64 {
    UNIT * (SOFTMAX_UNITS + (columns as f64).sqrt())
}

/// The largest relative error of rounding a normal number to this type.
pub(super) fn relative_rounding(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::EPSILON.to_f64_const() / 2.0,
        DataType::BF16 => bf16::EPSILON.to_f64_const() / 2.0,
        DataType::F32 => UNIT,
        DataType::I32 | DataType::S4 => 0.0,
    }
}

/// The largest error of rounding a number of this size, subnormals included.
pub(super) fn half_ulp(size: f64, data_type: DataType) -> f64 {
    const EXPONENT: u64 = f64::INFINITY.to_bits();
    let least_normal = if data_type == DataType::F16 { f16::MIN_POSITIVE.to_f64_const() } else { FLUSHED };
    f64::from_bits(size.max(least_normal).to_bits() & EXPONENT) * relative_rounding(data_type)
}

fn round(value: f64, data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::from_f32(value as f32).into(),
        DataType::BF16 => bf16::from_f32(value as f32).into(),
        DataType::F32 => (value as f32).into(),
        DataType::I32 | DataType::S4 => value,
    }
}
