//! Checking RMSNorm.

use super::Copies;
use crate::spec::Role;
use crate::spec::task::Norm;
use crate::verify::bound::{Estimate, FLUSHED, UNIT};
use crate::verify::report::Report;

/// For the squares, the mean, epsilon, the reciprocal root and the two multiplications.
const ARITHMETIC_UNITS: f64 = 16.0;
/// A row's squares are spread over at least this many running sums.
const LEAST_SUMS: f64 = 16.0;

/// Compares one row. Its residual counts as the columns after its output.
pub(super) fn compare(
    task: &Norm,
    before: &Copies,
    after: &Copies,
    [batch, row]: [usize; 2],
    report: &mut Report,
) {
    let (place, columns) = ([batch, row, 0], task.columns);
    let source = if task.residual.is_some() { after.of(Role::Residual) } else { before.of(Role::Input) };
    if let Some(data_type) = task.residual {
        let [x, old] = [Role::Input, Role::Residual].map(|role| before.of(role).elements(place, columns));
        for (column, ((x, old), found)) in (columns..).zip(x.zip(old).zip(source.elements(place, columns))) {
            let verdict = Estimate::exactly(x).scaled(1.0, old).judge(found, data_type);
            report.record([0, batch, row, column], found, verdict);
        }
    }

    let squares: f64 = source.elements(place, columns).map(|value| value * value).sum();
    let variance = squares / columns as f64 + f64::from(task.epsilon);
    // An addition errs by a quarter of a unit of the whole sum on average, and the root halves that.
    let summing_units = columns as f64 / LEAST_SUMS / 8.0 + (columns as f64).sqrt();
    let relative = UNIT * (summing_units + ARITHMETIC_UNITS) + FLUSHED / variance;
    // A row whose squares do not add up to a finite f32 has no defined result.
    let is_defined = squares * (1.0 + relative) < f64::from(f32::MAX);
    let (gains, results) =
        (before.of(Role::Gains).elements(place, columns), after.of(Role::Output).elements(place, columns));
    for (column, ((x, gain), found)) in source.elements(place, columns).zip(gains).zip(results).enumerate() {
        let value = x / variance.sqrt() * gain;
        let flushing = FLUSHED * (1.0 + gain.abs() * (1.0 + variance.sqrt().recip()));
        let slack =
            if is_defined && gain.is_finite() { relative * value.abs() + flushing } else { f64::INFINITY };
        report.record([0, batch, row, column], found, Estimate { value, slack }.judge(found, task.output));
    }
}
