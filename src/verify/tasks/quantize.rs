//! Checking rows that were quantised.

use super::each_row;
use crate::base::{DataType, Scaling, Shape};
use crate::verify::bound::{DIVISION, Estimate, FLUSHED, Verdict, half_ulp};
use crate::verify::host::HostMatrix;
use crate::verify::narrow;
use crate::verify::report::Report;

const LARGEST_S4: f64 = 7.0;

/// Compares every code, and a row's scales as if they were the columns after them.
pub(in crate::verify) fn compare(
    group: usize,
    shape: Shape,
    scaling: Scaling,
    x: &HostMatrix,
    codes: &HostMatrix,
    scales: &HostMatrix,
) -> Report {
    let is_s4 = codes.data_type() == DataType::S4;
    let largest_code = if is_s4 { LARGEST_S4 } else { narrow::largest(codes.data_type()) };
    each_row(shape, |[batch, row], report| {
        for block in 0..scaling.shape(shape).columns {
            let first = block * scaling.length;
            let (place, length) = ([batch, row, first], scaling.length.min(shape.columns - first));
            let values = || x.elements(place, length);
            let scale = match values().all(f64::is_finite) {
                true => values().fold(0.0, |largest, value| value.abs().max(largest)) / largest_code,
                false => f64::NAN,
            };
            let slack = if scale > 0.0 { DIVISION * scale + FLUSHED } else { 0.0 };
            let found = scales.element([batch, row, block]);
            let verdict = Estimate { value: scale, slack }.judge(found, scales.data_type());
            report.record([group, batch, row, shape.columns + block], found, verdict);
            // With a scale that a GPU may flush, the codes may be anything.
            if scale > 0.0 && scale < FLUSHED {
                continue;
            }
            for (column, (value, found)) in (first..).zip(values().zip(codes.elements(place, length))) {
                let expected = if scale > 0.0 { value / scale } else { 0.0 };
                let rounding = if is_s4 { 0.5 } else { half_ulp(expected.abs(), codes.data_type()) };
                let flushing = if value.abs() < FLUSHED { expected.abs() } else { 0.0 };
                let bound = rounding + 2.0 * DIVISION * expected.abs() + flushing;
                let error = if found.is_nan() { f64::INFINITY } else { (found - expected).abs() };
                report.record([group, batch, row, column], found, Verdict { expected, bound, error });
            }
        }
    })
}
