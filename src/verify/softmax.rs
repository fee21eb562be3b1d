//! From a row of logits to what each softmax operation may make of it.

use super::bound::{Estimate, FLUSHED, UNIT, half_ulp, relative_rounding};
use crate::base::DataType;

/// The units lost in softmax's two approximate exponentials, its division and its rescaling.
const SOFTMAX_UNITS: f64 = 32.0;
/// A shader's logarithm may be off by three units in the last place.
const LOGARITHM_UNITS: f64 = 6.0;
/// What a row that has no softmax may hold, except where a NaN must show.
const ANYTHING: Estimate = Estimate { value: f64::NAN, slack: f64::INFINITY };

/// The relative error that f32 arithmetic leaves in a softmax of exact logits.
pub(super) fn arithmetic(columns: usize) -> f64 {
    UNIT * (SOFTMAX_UNITS + (columns as f64).sqrt())
}

/// What the elements of a row share.
struct Normaliser {
    maximum: f64,
    /// The sum of `exp(logit - maximum)`.
    total: f64,
    /// The relative error of that sum.
    drift: f64,
}

impl Normaliser {
    /// A row with a NaN or +inf has none.
    fn of(row: &[Estimate]) -> Option<Self> {
        if row.iter().any(|logit| logit.value.is_nan() || logit.value == f64::INFINITY) {
            return None;
        }
        let maximum = row.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
        let mut sums = Self { maximum, total: 0.0, drift: 0.0 };
        for logit in row.iter().filter(|logit| is_visible(logit)) {
            let weight = (logit.value - maximum).exp();
            sums.total += weight;
            sums.drift += weight * sums.drift_of(logit);
        }
        Some(Self { drift: sums.drift / sums.total + arithmetic(row.len()), ..sums })
    }

    fn drift_of(&self, logit: &Estimate) -> f64 {
        let (value, maximum) = (logit.value, self.maximum);
        logit.slack + UNIT * (2.0 * (value.abs() + maximum.abs()) + 4.0 * (maximum - value))
    }

    fn logarithm(&self) -> Estimate {
        let value = self.total.ln();
        Estimate { value, slack: self.drift + LOGARITHM_UNITS * UNIT * value }
    }
}

fn is_visible(logit: &Estimate) -> bool {
    logit.value != f64::NEG_INFINITY
}

/// Replaces each visible logit by `rule`, and the others by `masked`.
fn normalise(row: &mut [Estimate], masked: f64, rule: impl Fn(&Estimate, &Normaliser) -> Estimate) {
    let normaliser = Normaliser::of(row);
    for logit in row {
        *logit = match &normaliser {
            Some(normaliser) if is_visible(logit) => rule(logit, normaliser),
            Some(_) => Estimate::exactly(masked),
            None if logit.value.is_nan() => Estimate::exactly(f64::NAN),
            None => ANYTHING,
        };
    }
}

pub(super) fn probabilities(row: &mut [Estimate], output: DataType) {
    normalise(row, 0.0, |logit, row| {
        let exponent = logit.value - row.maximum;
        let value = exponent.exp() / row.total;
        let highest = ((exponent + row.drift_of(logit) + row.drift).exp() / row.total).min(2.0);
        let first_rounding = highest * relative_rounding(output) + half_ulp(0.0, output);
        Estimate { value, slack: highest - value + first_rounding + FLUSHED }
    });
}

pub(super) fn logarithms(row: &mut [Estimate], output: DataType) {
    normalise(row, f64::NEG_INFINITY, |logit, row| {
        let logarithm = row.logarithm();
        let value = logit.value - row.maximum - logarithm.value;
        let slack = row.drift_of(logit) + logarithm.slack + 2.0 * UNIT * value.abs();
        // What is rounded first, the distance below a tile's maximum, is no larger than the result.
        Estimate { value, slack: slack + half_ulp(value.abs() + slack, output) }
    });
}

pub(super) fn logsumexp(row: &[Estimate]) -> Estimate {
    match Normaliser::of(row) {
        Some(row) if row.total == 0.0 => Estimate::exactly(f64::NEG_INFINITY),
        Some(row) => {
            let logarithm = row.logarithm();
            let value = row.maximum + logarithm.value;
            Estimate { value, slack: logarithm.slack + UNIT * value.abs() }
        }
        None if row.iter().any(|logit| logit.value.is_nan()) => Estimate::exactly(f64::NAN),
        None => ANYTHING,
    }
}
