//! Checking rows that were quantised to s4.

use rayon::prelude::*;

use super::bound::{DIVISION, Estimate, FLUSHED, Verdict};
use super::case::Case;
use super::host::HostMatrix;
use super::report::Report;

const LARGEST_CODE: f64 = 7.0;

/// Compares every code, and each row's scale as if it were the column after them.
pub(super) fn compare(group: usize, case: &Case, codes: &HostMatrix, scales: &HostMatrix) -> Report {
    let (m, k) = (case.extents.m, case.extents.k);
    let compare_row = |line: usize| {
        let (batch, row, mut report) = (line / m, line % m, Report::empty());
        let values = || case.a.elements([batch, row, 0], k);
        let scale = match values().all(f64::is_finite) {
            true => values().fold(0.0, |largest, value| value.abs().max(largest)) / LARGEST_CODE,
            false => f64::NAN,
        };
        let slack = if scale > 0.0 { DIVISION * scale + FLUSHED } else { 0.0 };
        let found = scales.element([batch, row, 0]);
        let verdict = Estimate { value: scale, slack }.judge(found, scales.data_type());
        report.record([group, batch, row, k], found, verdict);
        // Without a usable scale, the codes may be anything.
        if scale == 0.0 || scale >= FLUSHED {
            for (column, (value, found)) in values().zip(codes.elements([batch, row, 0], k)).enumerate() {
                let expected = if scale == 0.0 { 0.0 } else { value / scale };
                let bound = 0.5 + 2.0 * DIVISION * expected.abs();
                let verdict = Verdict { expected, bound, error: (found - expected).abs() };
                report.record([group, batch, row, column], found, verdict);
            }
        }
        report
    };
    (0..case.extents.batch * m).into_par_iter().map(compare_row).reduce(Report::empty, Report::merge)
}
