//! One row of attention in f64, and how far a right result may lie from it. `docs/numerics.md` explains each term.

use crate::base::DataType;
use crate::spec::task::Attend;
use crate::verify::bound::{DIVISION, Estimate, FLUSHED, UNIT, accumulation, half_ulp, relative_rounding};

/// An exponential's own error, and what each unit of its argument adds.
const EXPONENTIAL: [f64; 2] = [8.0 * UNIT, 6.0 * UNIT];
/// A tanh that is made of an exponential and a division.
const TANH: f64 = 16.0 * UNIT;
/// Independent roundings pass so many times the root of their squared limits less than once in 10^7.
const DEVIATIONS: f64 = 6.0;

/// A logit, before any mask.
pub(super) fn logit(task: &Attend, query: &[f64], key: &[f64]) -> Estimate {
    let products = query.iter().zip(key).map(|(q, k)| q * k);
    let (value, size) =
        products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));
    let slack = accumulation(query.len() as f64 * size, size, query.len());
    let scaled = Estimate { value, slack }.scaled(task.scale.into(), 0.0);
    task.softcap.map(f64::from).map_or(scaled, |cap| Estimate {
        value: cap * (scaled.value / cap).tanh(),
        slack: scaled.slack + TANH * cap,
    })
}

/// The output and the log-sum-exp. `values` gives the row that a logit weighs, and none for a sink.
pub(super) fn weighted_mean(
    task: &Attend,
    logits: &[Estimate],
    values: impl Fn(usize) -> Option<Vec<f64>>,
) -> (Vec<Estimate>, Estimate) {
    let all = |each: Estimate, logsumexp| (vec![each; task.size], logsumexp);
    let peak = logits.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    if logits.iter().any(|logit| logit.value.is_nan() || logit.value > f32::MAX.into()) {
        return all(Estimate::OPEN, Estimate::OPEN);
    } else if peak == f64::NEG_INFINITY {
        return all(Estimate::exactly(0.0), Estimate::exactly(peak));
    }

    // Equal weights are rounded alike, so they are taken together.
    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&one, &other| logits[other].value.total_cmp(&logits[one].value));
    let (mut total, mut total_drift, mut least_total) = (0.0, 0.0, 0.0);
    let mut columns = vec![Column::default(); task.size];
    for equals in order.chunk_by(|&one, &other| logits[one].value == logits[other].value) {
        for &index in equals {
            let (exponent, slack) = (logits[index].value - peak, logits[index].slack);
            let slack = slack + EXPONENTIAL[0] + EXPONENTIAL[1] * exponent.abs().min(f32::MAX.into());
            let (weight, drift) = (exponent.exp(), (exponent + slack).exp() - exponent.exp() + FLUSHED);
            (total, total_drift) = (total + weight, total_drift + drift);
            least_total += (exponent - slack).exp();
            let flushed = if task.data_type == DataType::F16 { underflow(weight) } else { 0.0 };
            for (column, value) in columns.iter_mut().zip(values(index).unwrap_or_default()) {
                column.add(weight * value, (drift + flushed) * value.abs());
            }
        }
        columns.iter_mut().for_each(Column::end_equals);
    }

    let count = logits.len();
    let total_slack = total_drift + accumulation(count as f64 * total, total, count);
    let estimate = |Column { sum, size, path, squares, drift, .. }| {
        let rounded = relative_rounding(task.data_type) * size.min(sum.abs() + DEVIATIONS * squares.sqrt());
        let (value, sum_slack) = (sum / total, drift + rounded + accumulation(path, size, count));
        open_unless_finite(
            value,
            (sum_slack + value.abs() * total_slack) / least_total + DIVISION * value.abs() + FLUSHED,
        )
    };
    let logarithm = total.ln();
    let logarithm_slack =
        total_slack / least_total + EXPONENTIAL[0] * (1.0 + logarithm) + 2.0 * UNIT * peak.abs();
    (columns.into_iter().map(estimate).collect(), open_unless_finite(peak + logarithm, logarithm_slack))
}

/// What rounding a weight to f16 may lose because it is subnormal there.
fn underflow(weight: f64) -> f64 {
    let least = half_ulp(0.0, DataType::F16);
    if half_ulp(weight, DataType::F16) == least { weight.min(least) } else { 0.0 }
}

fn open_unless_finite(value: f64, slack: f64) -> Estimate {
    if (value + slack).is_finite() { Estimate { value, slack } } else { Estimate::OPEN }
}

/// Sums over the weighted values of one column.
#[derive(Clone, Copy, Default)]
struct Column {
    sum: f64,
    /// Of their magnitudes, and of those of the running sum.
    size: f64,
    path: f64,
    /// Of the squares of each, and of each sum of those with equal weights.
    squares: f64,
    equals: f64,
    /// Of how far the errors of the weights may move them.
    drift: f64,
}

impl Column {
    fn add(&mut self, term: f64, drift: f64) {
        self.sum += term;
        self.size += term.abs();
        self.path += self.sum.abs();
        self.squares += term * term;
        self.equals += term;
        self.drift += drift;
    }

    fn end_equals(&mut self) {
        self.squares += std::mem::take(&mut self.equals).powi(2);
    }
}
